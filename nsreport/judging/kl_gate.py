"""The reasons that `--max-kl` gives."""

from collections.abc import Iterator

from nsreport.report.schema import Measurement, Reason
from nsreport.wording import name


def kl_reasons(current: Measurement, limit: float | None) -> Iterator[Reason]:
    if limit is None:
        return
    scored = [each for each in current.outputs if each.logits or each.sums.tokens]
    if not scored:
        text = "--max-kl was not applied: no output is read as logits. Declare one with `--read NAME=logits`."
        yield Reason.of("limit-not-applied", "warn", text)
    for output in scored:
        if output.kl is None:
            text = f"--max-kl was not applied to {name(output.name)}, whose KL could not be measured."
            yield Reason.of("limit-not-applied", "warn", text)
        elif output.kl > limit:
            text = (
                f"{name(output.name)} has a mean KL of {output.kl:.4g} nats, more than the {limit:g} allowed."
            )
            yield Reason.of("kl", "fail", text)
