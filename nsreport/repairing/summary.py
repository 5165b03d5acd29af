"""The text that `nsreport tune` prints."""

from collections.abc import Sequence

from nsreport.repairing.result import Tuning
from nsreport.wording import counted


def describe_tuning(tuning: Tuning) -> str:
    start, chosen = tuning.trials[0], tuning.chosen
    lines = [f"{'rebuild':>7}  {'float layers':>12}  {'weights':>12}  {'added':>7}  {'SQNR':>9}"]
    for number, trial in sorted(enumerate(tuning.trials), key=lambda each: each[1].weight_bytes):
        added = trial.weight_bytes / max(start.weight_bytes, 1) - 1
        mark = "  <- chosen" if trial == chosen else ""
        lines.append(
            f"{number or 'none':>7}  {len(trial.keep_float):>12}  {trial.weight_bytes / 1e6:>9.3f} MB  "
            f"{added:>+7.0%}  {trial.sqnr_db:>6.2f} dB{mark}"
        )
    held_out = f"{counted(tuning.held_out_samples, 'sample')} that the search did not use"
    change = "" if chosen == start else f", from {tuning.held_out_before_db:.2f} dB"
    target = f"The target of {tuning.target_db:g} dB"
    verdict = {
        "already": f"{target} is met by the model as it is.",
        "confirmed": f"{target} is reached, and confirmed.",
        "unconfirmed": f"{target} is reached in the search, but not confirmed. Aim higher.",
        "unreached": f"{target} cannot be reached. The best found is {chosen.sqnr_db:.2f} dB.",
    }[tuning.outcome]
    lines += [
        "",
        f"The table is measured on {counted(tuning.search_samples, 'sample')}.",
        f"On {held_out}: {tuning.held_out_db:.2f} dB{change}.",
    ]
    if tuning.outcome == "confirmed":
        smaller = [
            f"rebuild {number}" if number else "the model as it is"
            for number, trial in enumerate(tuning.trials)
            if trial.weight_bytes < chosen.weight_bytes and trial.sqnr_db >= tuning.target_db
        ]
        lines.append(margin_note(tuning.margin_db, smaller))
    lines.append(f"{verdict} {tuning.note}".strip())
    if chosen != start:
        lines += [
            "",
            "Make this the default of the factory's parameter:",
            f"keep_float = {chosen.keep_float!r}",
        ]
    return "\n".join(lines)


def margin_note(margin_db: float, smaller: Sequence[str]) -> str:
    """`smaller` are the trials under the chosen one's size that reach the target itself."""
    note = f"The search keeps a margin of {margin_db:.2f} dB, so that other batches reach the target too."
    if not smaller:
        return note
    return f"{note} Smaller, but inside that margin: {', '.join(smaller)}."
