"""Why layers make error, and the advice for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from nsreport.rendering.sections.diagnosis.harms import no_layers
from nsreport.rendering.sections.section import Section
from nsreport.report import notation
from nsreport.report.schema import (
    Cause,
    Finding,
    Flow,
    Run,
)
from nsreport.wording import counted, listed, name

# Each cause's title, and the one thing to do about it.
_CAUSES: dict[Cause, tuple[str, str]] = {
    "uncalibrated": ("Never calibrated", "Run typical batches through the model before it is converted"),
    "clipping": ("Values are clipped", "Widen the range of {}, by calibrating on data like the inputs"),
    "wide-range": (
        "The range is too wide",
        "Calibrate {} again, on data that is preprocessed like the inputs",
    ),
    "per-tensor-weights": ("One weight scale starves some channels", "Give each channel of {} its own scale"),
    "shared-scale": ("Unlike tensors share a scale", "Keep {} in float"),
    "weights-differ": ("The weights differ", "Check that {} has the reference's weights"),
    "left-float": ("Left in float", "Check that the quantizer was told to take {}"),
    "non-finite": ("The first inf or NaN", "Keep {} in float32"),
    "saturation": ("The integer kernel overflows", "Quantize with `reduce_range=True`"),
    "batch-dependent": (
        "Results depend on the batch",
        "Use a scale for each token, or batches of one sample",
    ),
    "unsupported-on-backend": ("Not supported on this backend", "Give {} settings that the backend has"),
    "bias-overflow": ("The bias overflows int32", "Put a floor under the weight scales of {}"),
    "bias-differs": ("The bias differs", "Check that {} adds the reference's bias"),
    "scale-floor": ("The scale is at a floor", "Lower the observer's `eps` for {}"),
    "reused-observer": ("One range serves unlike calls", "Give each call of {} a module of its own"),
    "constants-differ": ("A constant or a mode differs", "Give {} the reference's constants and mode"),
    "weight-rounding": ("The weights are too coarse", "Use more bits or smaller groups for {}"),
    "input-rounding": ("The input is too coarse", "Leave the input of {} in float, or give it a finer grid"),
    "output-rounding": (
        "The output is too coarse",
        "Leave the output of {} in float, or give it a finer grid",
    ),
    "export-differs": ("The export computes something else", "Check how {} is exported"),
    "runtime-differs": ("The runtime's optimiser adds error", "Lower the runtime's optimisation level"),
}
_SWITCHED_OFF = "A fake quantizer is switched off", "Switch on the quantizers of {}"
_VARIANTS = {
    ("left-float", "switched-off"): _SWITCHED_OFF,
    ("left-float", "disabled"): _SWITCHED_OFF,
    ("wide-range", "dynamic"): ("The range is too wide", "Quantize only the weights of {}"),
    ("wide-range", "outlier"): ("The range is too wide", "Keep {} in float"),
    ("wide-range", "mask"): ("A mask stretches the range", "Keep {} and its softmax in float"),
    ("wide-range", "fixed"): ("The range is too wide", "Keep {} in float"),
    ("clipping", "fixed"): ("Values are clipped", "Keep {} in float"),
    ("clipping", "weights"): ("The weights are clipped", "Give the weights of {} a range that covers them"),
    ("constants-differ", "extra"): ("The candidate has an extra op", "Give {} to both models, or to neither"),
    ("constants-differ", "missing"): ("An op is missing", "Put {} back into the candidate"),
    ("constants-differ", "training"): ("A layer runs in training mode", "Call `eval()` before the export"),
    ("output-rounding", "cast"): ("The output is too coarse", "Keep {} in float32"),
    ("scale-floor", "zero"): ("A scale is zero or NaN", "Give {} a scale above zero"),
    ("scale-floor", "saw-zeros"): ("The scale is at a floor", "Calibrate on real data"),
    ("export-differs", "code"): (
        "The candidate computes something else",
        "Compare the code of {} in both models",
    ),
    ("runtime-differs", "kernel"): (
        "The layer computes something else",
        "Check what {} reads, or keep it in float",
    ),
}


@dataclass(frozen=True)
class AdviceFacts:
    """Each field is a variable of the templates in advice/."""

    flow: Flow
    variant: str = "default"
    layers: Sequence[str] = ()
    """Each marked as a name."""
    layer_names: Sequence[str] = ()
    """The same, bare, for the filters that write them as Python."""
    suggested_value: float | None = None
    takes_keep_float: bool | None = None
    node_names: Sequence[str] = ()
    """For `keep-float` on an ONNX model, the nodes of the layers to keep."""


Advice = Callable[[str, AdviceFacts], str]
"""The Markdown for a cause, or for `keep-float`."""


def words_for(finding: Finding) -> tuple[str, str]:
    """Its title, and a sentence that says what to do."""
    title, step = _VARIANTS.get((finding.cause, finding.variant), _CAUSES[finding.cause])
    return title, step.format(listed(finding.layers, 2)) + "."


def findings(found: Sequence[Finding], flow: Flow, advice: Advice | None = None) -> list[Section]:
    """A piece of advice comes once, with the first finding that it fits."""
    sections = []
    given = set()
    for finding in found:
        facts = AdviceFacts(
            flow, finding.variant or "default", [*map(name, finding.layers)], finding.layers, finding.setting
        )
        text = advice(finding.cause, facts) if advice else ""
        is_many = len(finding.layers) > 1
        where = counted(len(finding.layers), "layer") if is_many else listed(finding.layers)
        which = f"Layers: {listed(finding.layers, 5)}." if is_many else ""
        explains = f"Estimated share of the output error: {notation.percent(finding.explains)}."
        sections.append(
            Section(
                words_for(finding)[0] + (f": {where}" if where else ""),
                paragraphs=[*filter(None, [finding.evidence, which])],
                footnote=f"Cause: `{finding.cause}`. {explains if finding.explains else ''}",
                badge="new" if finding.new else "",
                advice="" if text in given else text,
            )
        )
        given.add(text)
    return sections


def leading_findings(run: Run) -> list[Finding]:
    """Against a previous model, old findings are no news unless they are about a culprit."""
    found = run.current.findings if run.current else []
    if run.change is None or no_layers(run):
        return found
    named = set(run.change.accused)
    news = [finding for finding in found if finding.new or named.intersection(finding.layers)]
    # A floor or a limit can fail a run in which no layer changed.
    return news or [finding for finding in found if finding.explains and run.verdict == "fail" and not named]
