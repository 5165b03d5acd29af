"""Every option of a run."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    name: str = "nsreport"
    reference: str | None = None
    baseline: str | None = None
    candidate: str | None = None
    inputs: str | None = None
    base_ref: str | None = None
    backends: tuple[str, ...] = ()

    logits: bool = False
    outputs: tuple[str, ...] = ()
    min_sqnr: float | None = None
    max_drop: float = 2
    accept_drop: bool = False
    metric: str | None = None
    min_metric: float | None = None
    max_metric_drop: float | None = None

    batch_size: int | None = None
    max_samples: int | None = None
    tokenizer: str | None = None
    labels: Literal["auto", "last", "none"] = "auto"
    allow_pickle: bool = False

    skip: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()
    backend_config: str | None = None
    blame_batches: int | None = None
    suggest: bool = False

    shard: tuple[int, int] | None = None
    max_memory: int | None = None
    timeout: float | None = None
    seed: int = 0
    threads: int | None = None

    out: str = "nsreport-out"
    notes: str | None = None
    templates: str | None = None
