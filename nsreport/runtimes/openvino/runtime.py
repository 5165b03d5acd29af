"""Which files and objects are OpenVINO models. Imports neither torch nor the extra."""

import re
import sys
from pathlib import Path

from nsreport.config.specs import LOAD_EVENT
from nsreport.runtimes.graphs.parts import Parts
from nsreport.runtimes.openvino import sources
from nsreport.runtimes.openvino.file import QUANTIZED, read_openvino
from nsreport.runtimes.runtime import Exported, Runtime, mapped

_START = re.compile(rb"<net\s")


class OpenVino(Runtime):
    runner = "nsreport.runtimes.openvino.runner:OpenVinoRunner"
    suffixes = (".xml",)

    def watch(self) -> None:
        sources.watch()

    def recognise(self, source: object) -> Exported | None:
        kind = type(source)
        is_own = kind.__module__.startswith("openvino") and kind.__name__ in ("Model", "CompiledModel")
        parts = Parts(source) if is_own else self.parts_at(source)
        if parts is None:
            return None
        files = parts.map(read_openvino)
        origin = source
        while is_own and hasattr(origin, sources.SOURCE):
            origin = getattr(origin, sources.SOURCE)
        # NNCF changes a float model in place. Only one that it has not changed is that file's.
        if is_own and isinstance(origin, Path) and not files.main.is_quantized:
            sys.audit(LOAD_EVENT, origin)
        return Exported(self, source, files)

    def is_built(self, path: Path) -> bool:
        with mapped(path) as content:
            return bool(_START.search(content[:512]) and QUANTIZED.search(content))

    def data_files(self, path: Path) -> list[Path]:
        with mapped(path) as content:
            return [path.with_suffix(".bin")] if _START.search(content[:512]) else []

    def files_in_use(self) -> list[str]:
        return sources.compiled_files
