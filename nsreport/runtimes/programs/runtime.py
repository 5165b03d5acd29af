"""Which files and objects are compiled programs. Imports no torch."""

import re
from pathlib import Path

from nsreport.runtimes.runtime import Exported, Runtime

_EXECUTORCH_HEADER = re.compile(rb"(?s).{4}ET\d\d")


class ExecuTorch(Runtime):
    runner = "nsreport.runtimes.programs.executorch:ExecuTorchRunner"
    suffixes = (".pte",)

    def recognise(self, source: object) -> Exported | None:
        if type(source).__name__ == "ExecutorchProgramManager":
            source = source.buffer  # type: ignore[attr-defined]
        head = source
        if isinstance(source, Path) and source.is_file():
            with source.open("rb") as file:
                head = file.read(8)
        is_program = isinstance(head, bytes) and _EXECUTORCH_HEADER.match(head)
        return Exported(self, source) if is_program else super().recognise(source)


class AotInductor(Runtime):
    """Its packages are torch's archives, so the loader of those tells them apart."""

    runner = "nsreport.runtimes.programs.aotinductor:AotInductorRunner"
