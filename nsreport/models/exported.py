"""Models that another runtime runs: which files and objects they are."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from nsreport.models.onnx_file import OnnxFile, read_onnx


@dataclass(frozen=True, eq=False)
class Exported:
    """Not opened yet. `runtimes/choice.py` hands it to its runtime."""

    runtime: Literal["onnx", "executorch", "aotinductor"]
    source: Any
    """A `Path`, or the runtime's own object: an ONNX `ModelProto`, or an ExecuTorch program's bytes."""
    onnx: OnnxFile | None = None


Model = Callable[..., Any] | Exported

_EXECUTORCH_HEADER = re.compile(rb"(?s).{4}ET\d\d")


def exported_file(path: Path) -> Exported | None:
    with path.open("rb") as file:
        head = file.read(8)
    if _EXECUTORCH_HEADER.match(head) or path.suffix.lower() == ".pte":
        return Exported("executorch", path)
    return Exported("onnx", path, read_onnx(path)) if path.suffix.lower() == ".onnx" else None


def exported_object(value: Any) -> Exported | None:
    """Types are told by name, so that no runtime has to be installed."""
    kind = type(value).__name__
    if kind == "ModelProto":
        return Exported("onnx", value, read_onnx(value))
    if kind == "ExecutorchProgramManager":
        return Exported("executorch", value.buffer)
    if isinstance(value, bytes) and _EXECUTORCH_HEADER.match(value):
        return Exported("executorch", value)
    return None
