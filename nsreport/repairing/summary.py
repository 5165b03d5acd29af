"""The text that `nsreport tune` prints."""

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
        f"{verdict} {tuning.note}".strip(),
    ]
    if chosen != start:
        lines += ["", f"keep_float = {chosen.keep_float!r}"]
    return "\n".join(lines)
