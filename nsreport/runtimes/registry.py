"""Every runtime other than PyTorch. A new one is a `Runtime`, a `Runner` and an entry here."""

from pathlib import Path

from nsreport.runtimes.onnx.runtime import Onnx
from nsreport.runtimes.openvino.runtime import OpenVino
from nsreport.runtimes.programs.runtime import ExecuTorch
from nsreport.runtimes.runtime import Exported, Runtime

RUNTIMES: tuple[Runtime, ...] = (ExecuTorch(), Onnx(), OpenVino())


def recognise(source: object) -> Exported | None:
    return next(filter(None, (runtime.recognise(source) for runtime in RUNTIMES)), None)


def runtime_of(path: Path) -> Runtime | None:
    """By its name alone."""
    return next((runtime for runtime in RUNTIMES if path.suffix.lower() in runtime.suffixes), None)
