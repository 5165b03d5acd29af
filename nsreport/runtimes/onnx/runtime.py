"""Which files and objects are ONNX models. Imports neither torch nor the extra."""

import gc
import os
import re
import sys
from pathlib import Path

from nsreport.runtimes.graphs.parts import Parts
from nsreport.runtimes.onnx.file import read_onnx
from nsreport.runtimes.runtime import Exported, Runtime, mapped

_QUANTIZED = rb"uantizeLinear|QLinear|DynamicQuantize|(MatMul|Conv)Integer|MatMulNBits|MatMulBnb4"
# A file's nodes come before its weights.
_MOST_NODE_BYTES = 16 * 2**20
# A tensor's `external_data` entry, as protobuf writes it, up to the length of its value.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x00-\x7f])")


class Onnx(Runtime):
    runner = "nsreport.runtimes.onnx.runner:OnnxRunner"
    suffixes = (".onnx",)

    def recognise(self, source: object) -> Exported | None:
        parts = Parts(source) if type(source).__name__ == "ModelProto" else self.parts_at(source)
        return None if parts is None else Exported(self, source, parts.map(read_onnx))

    def is_built(self, path: Path) -> bool:
        with mapped(path) as content:
            return bool(re.search(_QUANTIZED, content[:_MOST_NODE_BYTES]))

    def data_files(self, path: Path) -> list[Path]:
        with mapped(path) as content:
            names = {content[each.end() : each.end() + each[1][0]] for each in _LOCATION.finditer(content)}
        return [path.parent / os.fsdecode(name) for name in sorted(names)]

    def files_in_use(self) -> list[str]:
        session = getattr(sys.modules.get("onnxruntime"), "InferenceSession", None)
        sessions = [each for each in gc.get_objects() if issubclass(type(each), session)] if session else []
        return [path for each in sessions if (path := getattr(each, "_model_path", None))]
