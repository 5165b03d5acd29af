"""The report, with a run for each backend."""

from pathlib import Path
from typing import Literal

from pydantic import JsonValue

from nsreport.report.schema.change import Change, SettingChange
from nsreport.report.schema.measurement import Measured, Measurement
from nsreport.report.schema.records import Record, Sums

FORMAT = 1
EXIT_CODES = {"pass": 0, "warn": 0, "fail": 1, "error": 2}
Verdict = Literal["pass", "warn", "fail", "error"]
ReasonCode = Literal[
    "not-measured",
    "base-failed",
    "below-minimum",
    "dropped",
    "non-finite",
    "less-quantized",
    "metric",
    "accepted",
    "reference-changed",
    "gate-changed",
    "no-gate",
    "partial",
    "not-judged",
    "left-out",
    "shows-nothing",
    "outputs-changed",
    "limit-not-applied",
    "drifted",
    "anchor-failed",
    "other-cpu",
    "kl",
    "grew",
]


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


class MeasuredAnchor(Record):
    """The older model of `--anchor`."""

    measurement: Measured | None = None
    error: str | None = None
    reference_drift: Sums | None = None
    machine: Machine | None = None
    """Set where the measurement comes from a stored report."""


class Anchor(MeasuredAnchor):
    measurement: Measurement | None = None
    drift: Change | None = None
    """What changed since the anchor."""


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
    anchor: MeasuredAnchor | None = None


class Run(MeasuredRun):
    current: Measurement | None
    """Null only with `error`."""
    previous: Measurement | None = None
    change: Change | None = None
    anchor: Anchor | None = None
    verdict: Verdict = "error"


class Reason(Record):
    code: ReasonCode
    verdict: Verdict
    text: str
    backend: str | None = None

    @classmethod
    def of(cls, code: ReasonCode, verdict: Verdict, text: str) -> "Reason":
        return cls(code=code, verdict=verdict, text=text)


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
    gate_changes: list[SettingChange] = []
    changed_dependency_files: list[str] = []


class Inputs(Record):
    """All the inputs, also in a shard."""

    sha256: str = ""
    batches: int = 0
    samples: int = 0
    notes: list[str] = []
    """What was assumed in reading them."""


class Report(Record):
    """The result of a comparison."""

    format: Literal[1] = 1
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

    def save(self, folder: str | Path) -> None:
        """Writes report.json, report.md, comment.md and report.html."""
        from nsreport.rendering.folder import write_reports

        write_reports(self, Path(folder))

    def _repr_html_(self) -> str:
        from nsreport.rendering.html.page import notebook_frame

        return notebook_frame(self)
