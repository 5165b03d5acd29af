"""One figure in words, the same in a reason, the headline and a table."""

from dataclasses import dataclass, replace

from nsreport.report import notation
from nsreport.report.schema import Figure, Verdict
from nsreport.report.sums import EXACT_DB
from nsreport.wording import capitalised, name

_SHARES = ("agreement", "disagreement", "accuracy", "task", "quantized")
_LABELS = {
    "sqnr": "SQNR",
    "varying-sqnr": "SQNR of what varies between samples",
    "disagreement": "share of labels that differ",
    "kl": "mean KL",
    "quantized": "quantized share of the weights",
}
_MOST_DIGITS = 4


@dataclass(frozen=True)
class Line:
    kind: str
    label: str
    value: float | None
    before: float | None = None
    reference: float | None = None
    of: tuple[str, str] = ("", "")
    """The output or the metric, and its part."""
    limits: tuple[str, ...] = ()
    verdict: Verdict = "pass"
    shortfall: str = ""
    """What a headline adds to the clause, where that does not show which limit is broken."""
    is_since_anchor: bool = False
    """`before` is the anchor's, and not the previous model's."""
    digits: int = 1
    """Decimals. A figure that is written by its significant digits has two or three more."""

    @classmethod
    def of_breach(cls, figure: Figure, is_against_reference: bool) -> "Line":
        """With as many digits as it takes to see on which side of the limit it is."""
        label = _LABELS.get(figure.kind, figure.kind) + f" of {name(figure.name)}" * bool(figure.name)
        label = {"metric": name(figure.name), "task": figure.name}.get(figure.kind, label)
        label += f" on {figure.part}" * bool(figure.part)
        before, reference = (None, figure.before) if is_against_reference else (figure.before, None)
        line = cls(figure.kind, label, figure.value, before, reference, (figure.name, figure.part))
        while line.digits < _MOST_DIGITS and line._hides(figure):
            line = replace(line, digits=line.digits + 1)
        return line

    def _hides(self, figure: Figure) -> bool:
        if figure.change is None or figure.before is None:
            return self.now == self.written(figure.limit)
        if self.kind not in ("sqnr", "agreement", "accuracy", "task"):
            return False
        change = round(abs(self._rounded(figure.before) - self._rounded(figure.value)), self.digits)
        return (change > self._rounded(figure.limit)) != (figure.change > figure.limit)

    def _rounded(self, value: float) -> float:
        return round(100 * value if self.kind in _SHARES else min(value, EXACT_DB), self.digits)

    @property
    def is_sqnr(self) -> bool:
        return self.kind.endswith("sqnr")

    @property
    def title(self) -> str:
        return capitalised(self.label)

    def written(self, value: float | None) -> str:
        if value is None:
            return ""
        if self.kind in _SHARES:
            return notation.percent(value, self.digits)
        if self.is_sqnr:
            return notation.decibels(value, digits=self.digits)
        if self.kind == "size":
            return notation.size(round(value))
        if self.kind == "perplexity":
            return notation.perplexity(value)
        return notation.significant(value, self.digits + (2 if self.kind == "kl" else 3))

    @property
    def now(self) -> str:
        return self.written(self.value) or notation.MISSING

    @property
    def was(self) -> str:
        return self.written(self.before)

    @property
    def change(self) -> str:
        """The difference of the two figures as they are written, so that the three agree."""
        now, was = self.value, self.before
        if now is None or was is None:
            return ""
        if now == was:
            return "none"
        if self.kind in _SHARES or self.is_sqnr:
            difference = notation.number(self._rounded(now) - self._rounded(was), self.digits, "+")
            return f"{difference} {'dB' if self.is_sqnr else 'points'}"
        if self.kind == "metric":
            now, was = (float(f"{each:.{self.digits + 3}g}") for each in (now, was))
            return "+" * (now > was) + self.written(now - was)
        return notation.growth(now / was) if was else ""

    @property
    def clause(self) -> str:
        """What the figure is or did."""
        if self.value is None:
            return f"{self.label} could not be told"
        if self.before is None:
            reference = self.written(self.reference)
            beside = (
                "as the reference's is" if reference == self.now else f"against the reference's {reference}"
            )
            return f"{self.label} is {self.now}" + f", {beside}" * bool(reference)
        if self.was == self.now:
            return f"{self.label} holds at {self.now}"
        verb = "fell" if self.value < self.before else "rose"
        if self.is_sqnr and max(self.value, self.before) <= EXACT_DB:
            verb += f" by {self.change[1:]},"
        return f"{self.label} {verb} from {self.was} to {self.now}"

    @property
    def aside(self) -> str:
        """The same in few words. A signed change would be taken for a level."""
        if self.value is None or self.before is None or self.was == self.now:
            return f"{self.label} {self.now}"
        return f"{self.label} {'down' if self.value < self.before else 'up'} {self.change.lstrip('+−')}"

    def allowance(self, limit: float) -> str:
        """A limit on the figure's change, with its unit."""
        if self.kind in ("sqnr", "disagreement"):
            return f"{limit:g} dB"
        return (
            f"{100 * limit:.3g} points" if self.kind in _SHARES else f"{limit:g}{'%' * (self.kind == 'size')}"
        )
