"""The text that `nsreport tune` prints."""

from collections import Counter

from nsreport.rendering.sections.section import figure, table
from nsreport.rendering.terminal.tables import table_lines
from nsreport.repairing.result import Trial, Tuning
from nsreport.wording import counted


def describe_tuning(tuning: Tuning) -> str:
    trials = sorted([*tuning.starts, *tuning.trials], key=lambda trial: trial.weight_bytes)
    figures = map(figure, ("Weights", "Estimate", "SQNR", "KL", "Held out"))
    lines = table_lines(*table("", ["Build", *figures, "Layers"], [_row(each, tuning) for each in trials]))
    used = counted(tuning.search_samples, "sample")
    lines += ["", f"The search used {used}, and {tuning.held_out_samples:,} more were held out."]
    target, chosen = tuning.goal.target_db, tuning.chosen
    if target is not None and chosen and tuning.outcome == "confirmed":
        note = (
            f"The search keeps a margin of {tuning.margin_db:.2f} dB, "
            "so that other batches reach the target too."
        )
        smaller = [k.name for k in trials if k.weight_bytes < chosen.weight_bytes and k.sqnr_db >= target]
        lines.append(note + f" Smaller, but inside that margin: {', '.join(smaller)}." * bool(smaller))
    lines.append(f"{_verdict(tuning)} {tuning.note}".strip())
    if chosen and chosen.name != tuning.starts[0].name and chosen.keep_float:
        lines += [
            "",
            "Make this the default of the factory's parameter:",
            f"keep_float = {chosen.keep_float!r}",
        ]
    return "\n".join(lines)


def _row(trial: Trial, tuning: Tuning) -> list[str]:
    counts = Counter([*trial.recipe_of.values(), *["float"] * len(trial.keep_float)])
    size = trial.weight_bytes
    return [
        trial.name,
        f"{size / 1e6:.3f} MB" if size >= 1e6 else f"{size / 1e3:.3f} kB",
        *map(_decibels, (trial.estimated_db, trial.sqnr_db)),
        "" if trial.kl is None else f"{trial.kl:.3g}",
        _decibels(trial.held_out_db),
        ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))
        + " <- chosen" * (trial == tuning.chosen),
    ]


def _decibels(value: float | None) -> str:
    return "" if value is None else f"{value:.2f} dB"


def _verdict(tuning: Tuning) -> str:
    goal, chosen = tuning.goal, tuning.chosen
    if goal.target_db is not None:
        target = f"The target of {goal.target_db:g} dB"
        if tuning.outcome == "unreached":
            best = f" The best found is {_decibels(chosen.sqnr_db)}." if chosen else ""
            return f"{target} cannot be reached.{best}"
        if tuning.outcome == "already":
            return f"{target} is met by the model as it is."
        if tuning.outcome == "unconfirmed":
            return f"{target} is reached in the search, but not confirmed. Aim higher."
        return f"{target} is reached, and confirmed."
    size = f"{goal.max_bytes:,} bytes"
    if chosen is None:
        smallest = min(each.weight_bytes for each in (*tuning.starts, *tuning.trials))
        return f"No mix fits in {size}. The smallest model measured takes {smallest:,}."
    if tuning.outcome == "unconfirmed":
        return f"The mix fits in {size}, but on the held-out batches a single recipe that fits is better."
    return f"The mix fits in {size}, and on the held-out batches no single recipe that fits is better."
