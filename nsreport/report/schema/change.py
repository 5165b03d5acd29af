"""What changed since the previous model."""

from typing import Literal

from nsreport.report.schema.outputs import LeftOutKind
from nsreport.report.schema.records import Decibels, Interval, Record


class SettingChange(Record):
    """Reads as "weights: per-channel to per-tensor"."""

    what: str
    before: str
    after: str
    origin: Literal["chosen", "calibrated", "measured"] = "chosen"
    """Only a chosen one can be set back. A range is calibrated, and a weight's SQNR is measured."""


class LayerChange(Record):
    name: str
    status: Literal["added", "removed", "renamed", "changed"]
    previous_name: str | None = None
    settings: list[SettingChange] = []
    local_drop_db: float | None = None
    growth: float | None = None
    """This layer's part of the growth in the outputs' error."""


class SharedChange(Record):
    """One change that several layers have, and that adds to the error."""

    layers: list[str]
    """Each has a row in `Change.layers`. The one that adds most comes first."""
    growth: float


class Drop(Record):
    """An output, a part of it, or what its reading leaves out, against the previous model's."""

    output: str
    kind: Literal["whole", "part", "labels"] | LeftOutKind
    part: str = ""
    before: float
    """In dB; for labels, the share that disagree."""
    after: float
    drop_db: float
    beyond_chance: bool = True
    p_value: float | None = None
    """For labels, of the paired test."""
    is_unclear: bool = False
    """It is large, and there are too few samples to tell it from chance."""


class Change(Record):
    drop_db: Decibels
    """Of the output that dropped most."""
    culprits: list[str] = []
    """Each has a row in `layers`."""
    shared: list[SharedChange] = []
    """Changes whose layers together make a tenth of the added error, whether or not one does alone."""
    output: str | None = None
    interval: Interval | None = None
    layers: list[LayerChange] = []
    """Only those that changed."""
    ranked_by: Literal["share", "local-error"] | None = None
    notes: list[str] = []
    drops: list[Drop] = []
    """Each output's own, and the others that are large."""
    leading: Drop | None = None
    """The one that gives `drop_db`."""
    previous_outputs: dict[str, str] = {}
    """For each output that was there before, the name that it had."""
    twin_drop_db: float | None = None
    """The same drop in the watched models, where they are not what ships. Only this part has culprits."""
    is_first_quantization: bool = False
    """The earlier model is exact and the candidate is quantized, so there is no drop to judge."""
    runtime_is_culprit: bool = False
    """The drop warns or fails, and the watched models show under half of it."""

    @property
    def accused(self) -> list[str]:
        """The culprits, and then the other layers of the shared changes."""
        return list(dict.fromkeys([*self.culprits, *(name for each in self.shared for name in each.layers)]))
