"""A backend's name is an engine and, after a colon, the newest instruction set that it may use."""

from collections.abc import Iterable

ENGINES = ("x86", "fbgemm", "onednn", "qnnpack")

# Stands in for torch's own choice where no worker lived to name it.
UNNAMED = "default"

_AVX2 = {
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def engine_of(backend: str) -> str:
    return backend.partition(":")[0]


def variables_for(backend: str) -> dict[str, str]:
    return _AVX2 if backend.endswith(":avx2") else {}


def in_usual_order(backends: Iterable[str]) -> list[str]:
    ranks = {engine: rank for rank, engine in enumerate(ENGINES)}
    return sorted(backends, key=lambda backend: (ranks.get(engine_of(backend), len(ranks)), backend))
