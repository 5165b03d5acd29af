"""A GGUF file that llama.cpp has not opened yet. Imports no torch."""

from dataclasses import dataclass
from pathlib import Path

from nsreport.errors import SpecError

GGUF_FILE = "nsreport_gguf_file"
"""The attribute that holds it, on the PyTorch model that has its weights."""


@dataclass(frozen=True)
class GgufFile:
    path: Path
    written: tuple[int, int]
    """A factory may write its next model to the same path."""
    why_no_twin: str = ""

    @classmethod
    def at(cls, path: Path) -> "GgufFile":
        return cls(path, (path.stat().st_size, path.stat().st_mtime_ns))

    def __call__(self, input_ids: object, attention_mask: object = None) -> object:
        """Where PyTorch cannot read the file, this stands for the model, and only llama.cpp can run it."""
        raise SpecError(self.why_no_twin)


def gguf_file_of(model: object) -> GgufFile | None:
    return model if isinstance(model, GgufFile) else getattr(model, "__dict__", {}).get(GGUF_FILE)
