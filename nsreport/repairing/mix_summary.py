"""The text that `nsreport tune --recipe` prints."""

from collections import Counter

from nsreport.repairing.result import Mix, Mixing
from nsreport.repairing.summary import margin_note
from nsreport.wording import counted


def describe_mixing(mixing: Mixing) -> str:
    mixes = sorted([*mixing.recipes, *mixing.trials], key=lambda mix: mix.weight_bytes)
    rows = [
        ["", "weights", "estimate", "SQNR", "KL", "held out", "layers"],
        *(_row(m, mixing) for m in mixes),
    ]
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    aligned = [
        [
            (cell.ljust if column[0] in ("", "layers") else cell.rjust)(max(map(len, column)))
            for cell in column
        ]
        for column in columns
    ]
    lines = ["  ".join(row).rstrip() for row in zip(*aligned, strict=True)]
    samples = counted(mixing.search_samples, "sample"), f"{mixing.held_out_samples:,}"
    lines += ["", "The search used {}, and {} more were held out.".format(*samples)]
    target, chosen = mixing.goal.target_db, mixing.chosen
    if target is not None and chosen and mixing.outcome == "confirmed":
        smaller = [m.name for m in mixes if m.weight_bytes < chosen.weight_bytes and m.sqnr_db >= target]
        lines.append(margin_note(mixing.margin_db, smaller))
    return "\n".join([*lines, f"{_verdict(mixing)} {mixing.note}".strip()])


def _row(mix: Mix, mixing: Mixing) -> list[str]:
    figures = [_decibels(each) for each in (mix.estimated_db, mix.sqnr_db, mix.held_out_db)]
    layers = ", ".join(f"{count} {name}" for name, count in sorted(Counter(mix.recipe_of.values()).items()))
    return [
        mix.name,
        f"{mix.weight_bytes / 1e6:.3f} MB" if mix.weight_bytes >= 1e6 else f"{mix.weight_bytes / 1e3:.3f} kB",
        *figures[:2],
        "" if mix.kl is None else f"{mix.kl:.3g}",
        figures[2],
        layers + "  <- chosen" * (mix == mixing.chosen),
    ]


def _decibels(value: float | None) -> str:
    return "" if value is None else f"{value:.2f} dB"


def _verdict(mixing: Mixing) -> str:
    goal, chosen = mixing.goal, mixing.chosen
    if goal.target_db is not None:
        target = f"The target of {goal.target_db:g} dB"
        if mixing.outcome == "unreached":
            best = f" The best found is {_decibels(chosen.sqnr_db)}." if chosen else ""
            return f"{target} cannot be reached.{best}"
        if mixing.outcome == "unconfirmed":
            return f"{target} is reached in the search, but not confirmed. Aim higher."
        return f"{target} is reached, and confirmed."
    size = f"{goal.max_bytes:,} bytes"
    if chosen is None:
        smallest = min(each.weight_bytes for each in (*mixing.recipes, *mixing.trials))
        return f"No mix fits in {size}. The smallest model measured takes {smallest:,}."
    if mixing.outcome == "unconfirmed":
        return f"The mix fits in {size}, but on the held-out batches a single recipe that fits is better."
    return f"The mix fits in {size}, and on the held-out batches no single recipe that fits is better."
