"""The text that `nsreport noise` prints."""

import statistics

from nsreport.judging.noise import Noise
from nsreport.rendering.sections.section import figure, table
from nsreport.rendering.terminal.tables import table_lines
from nsreport.wording import counted, name, visible

_INDEPENDENT = (
    "The candidate does not depend on the seed: every rebuild gave the same outputs, so this measured no "
    "noise and supports no `max-drop`. If your calibration data never changes, there is none. If it does, "
    "draw it in the factory from the global generator of `random`, NumPy or torch, and run this again."
)
_REFERENCE_VARIES = (
    "The reference's weights change with the seed too, so this spread is that of different models. "
    "Load or seed the float model in the same way every time to see the noise of quantizing alone."
)


def describe_noise(noise: Noise, max_drop: float) -> str:
    if not noise.depends_on_seed:
        return _INDEPENDENT
    lines = []
    for spread in noise.spreads[:1]:
        figures = list(spread.figures_db.values())
        rows = [[str(seed), f"{db:.2f} dB"] for seed, db in spread.figures_db.items()]
        lines += table_lines(*table("", [figure("Seed"), figure("SQNR")], rows))
        lines += [
            "",
            f"{visible(name(spread.output))} lies from {min(figures):.2f} to {max(figures):.2f} dB, "
            f"with a mean of {statistics.mean(figures):.2f} and a standard deviation of "
            f"{spread.deviation_db:.2f} dB." + (" No output varies more." if noise.spreads[1:] else ""),
        ]
    failing = sum(drop > max_drop for drop in noise.drops_db)
    warning = sum(drop > max_drop / 2 for drop in noise.drops_db) - failing
    lines.append(
        f"Of {counted(len(noise.drops_db), 'change')} from one seed to another, {failing} would fail and "
        f"{warning} warn at your `max-drop` of {max_drop:g} dB. "
        f"The largest drop is {max(noise.drops_db):.2f} dB."
    )
    lines += [_REFERENCE_VARIES] if noise.reference_depends_on_seed else []
    if not noise.spreads:
        return "\n".join([*lines, "No output has an SQNR under every seed, so there is no limit to propose."])
    lines += [
        "If the figures are normally distributed, under 1 in 100 such rebuilds fail at this limit:",
        "",
        f"max-drop = {noise.supported_db:g}",
    ]
    return "\n".join(lines)
