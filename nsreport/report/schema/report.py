"""The report, with a run for each backend."""

from collections.abc import Mapping
from typing import Any, Literal, TypeVar

from pydantic import JsonValue

from nsreport.report.schema.change import Change, SettingChange
from nsreport.report.schema.measurement import Measured, Measurement
from nsreport.report.schema.reasons import EarlierRole, Reason, Verdict
from nsreport.report.schema.records import Record, Sums

FORMAT = 2
_VISIBLE_DROP_DB = 0.05
OtherInputs = Literal["preprocessing", "samples"]
_Earlier = TypeVar("_Earlier", bound="MeasuredEarlier")


class Repair(Record):
    """Layers to keep in float. `measured_db` is set only if the user's factory rebuilt the model so."""

    keep_float: list[str]
    before_db: float
    estimated_db: float | None = None
    measured_db: float | None = None
    added_bytes: int = 0
    output: str | None = None
    """The one that the figures are of, where the model has several."""
    part: str = ""
    note: str = ""


class Machine(Record):
    cpu: str = ""
    instruction_set: str = ""
    """What the kernels were allowed to use."""
    threads: int = 0
    python: str = ""
    packages: dict[str, str] = {}


class MeasuredEarlier(Record):
    """An earlier model that a run is judged against: the previous one, or the anchor."""

    measurement: Measured | None = None
    error: str | None = None
    """Why it could not be built or read."""
    reference_drift: Sums | None = None
    """The head's reference against this model's, on their outputs."""
    machine: Machine | None = None
    """Set where the measurement comes from a stored report."""


class Earlier(MeasuredEarlier):
    measurement: Measurement | None = None
    drift: Change | None = None
    """What changed since."""


# Scripts read the previous model's fields from the run itself.
_OF_PREVIOUS = {
    "measurement": "previous",
    "error": "base_error",
    "reference_drift": "reference_drift",
    "machine": "previous_machine",
    "drift": "change",
}


def as_fields(earlier: Mapping[EarlierRole, MeasuredEarlier]) -> dict[str, object]:
    """The fields of a run that hold these models."""
    previous = vars(earlier["previous"]) if "previous" in earlier else {}
    anchor = {"anchor": earlier["anchor"]} if "anchor" in earlier else {}
    return {**{_OF_PREVIOUS[name]: value for name, value in previous.items()}, **anchor}


def _earlier_of(run: "MeasuredRun", kind: type[_Earlier]) -> dict[EarlierRole, _Earlier]:
    previous = kind(**{name: getattr(run, _OF_PREVIOUS[name]) for name in kind.model_fields})
    found: dict[EarlierRole, Any] = {"previous": previous, "anchor": run.anchor}
    return {role: each for role, each in found.items() if each and (each.measurement or each.error)}


class MeasuredRun(Record):
    backend: str
    current: Measured | None
    previous: Measured | None = None
    error: str | None = None
    base_error: str | None = None
    """Why the base commit, which has the specs, could not be built."""
    reference_drift: Sums | None = None
    """The head's reference against the base's, on their outputs."""
    repair: Repair | None = None
    takes_keep_float: bool | None = None
    """Whether the candidate's factory has that parameter. Null for a live model or a saved one."""
    machine: Machine = Machine()
    previous_machine: Machine | None = None
    """Set where `previous` comes from a stored report."""
    anchor: MeasuredEarlier | None = None

    @property
    def earlier(self) -> Mapping[EarlierRole, MeasuredEarlier]:
        return _earlier_of(self, MeasuredEarlier)

    def with_earlier(self, role: EarlierRole, earlier: MeasuredEarlier) -> "MeasuredRun":
        fields = {name: getattr(self, name) for name in MeasuredRun.model_fields}
        return MeasuredRun.model_validate(fields | as_fields({role: MeasuredEarlier(**vars(earlier))}))


class Run(MeasuredRun):
    current: Measurement | None
    """Null only with `error`."""
    previous: Measurement | None = None
    change: Change | None = None
    anchor: Earlier | None = None
    verdict: Verdict = "error"

    @property
    def earlier(self) -> Mapping[EarlierRole, Earlier]:
        return _earlier_of(self, Earlier)


class Base(Record):
    """Where the previous model or the anchor comes from: a commit, or a stored report."""

    ref: str
    commit: str = ""
    is_stored: bool = False
    """`ref` is the path of a report."""
    sha256: str = ""
    """Of that report."""
    missing: str | None = None
    """Why there is no previous model, where the base has no such spec yet."""
    shared_models: list[str] = []
    """Model files that are not under git, and that the head and this commit would both read."""
    other_inputs: OtherInputs | None = None
    """How this commit's own inputs differ. With the head's labels, it was measured on its own."""
    gate_changes: list[SettingChange] = []
    changed_dependency_files: list[str] = []


class Inputs(Record):
    """All the inputs, also in a shard."""

    sha256: str = ""
    batches: int = 0
    samples: int = 0
    notes: list[str] = []
    """What was assumed in reading them."""
    labels_sha256: str = ""
    """Of the labels alone, however they are batched. Empty without any."""


class Report(Record):
    """The result of a comparison."""

    format: Literal[2] = 2
    verdict: Verdict
    runs: list[Run]
    name: str = "nsreport"
    reasons: list[Reason] = []
    """Why the verdict is not `pass`, worst first."""
    error: str | None = None
    """What stopped the run before any backend was measured."""
    options: dict[str, JsonValue] = {}
    """By their keys in the configuration file."""
    command: list[str] = []
    """The words of a command that makes this report again; empty for live models."""
    commit: str | None = None
    dirty: bool = False
    base: Base | None = None
    anchor: Base | None = None
    inputs: Inputs = Inputs()
    notes: list[str] = []
    team_notes: str | None = None
    """The Markdown of `--notes`: the one string that is not plain text."""

    @property
    def sources(self) -> dict[EarlierRole, Base]:
        """Where the earlier models come from."""
        found: dict[EarlierRole, Base | None] = {"previous": self.base, "anchor": self.anchor}
        return {role: base for role, base in found.items() if base}

    @property
    def has_news(self) -> bool:
        """False only for a pass in which nothing that a reviewer could see has changed."""
        return self.verdict != "pass" or any(
            change is None
            or change.drop_db is None
            or abs(change.drop_db) >= _VISIBLE_DROP_DB
            or change.layers
            for change in (run.change for run in self.runs)
        )

    def with_source(self, role: EarlierRole, source: Base) -> "Report":
        return self.replace(**{"base" if role == "previous" else "anchor": source})
