"""Weights from a GGUF file. transformers makes them float, and nsreport's loader marks what they were."""

from dataclasses import dataclass, replace
from typing import Any

from nsreport.graph.weights import Coding, StoredWeight, bytes_in
from nsreport.runtimes.torch.quantization.readers.reader import Reader

GGUF_MARK = "nsreport_gguf_type"


@dataclass(frozen=True)
class GgufType:
    name: str
    block_size: int | None
    bytes_per_weight: float


class Gguf(Reader):
    flow, mark = "gguf", GGUF_MARK
    note = (
        "Of the {role}, a GGUF file, only the weights' error is measured. They ran as floats in PyTorch, "
        "while llama.cpp also quantizes activations."
    )

    def weight(self, tensor: Any) -> StoredWeight | None:
        stored: GgufType = getattr(tensor, GGUF_MARK)
        coding = Coding(
            stored.name, group_size=stored.block_size, axis="inputs" if stored.block_size else None
        )
        packed = StoredWeight("", tensor, coding).bytes
        scale_bytes = round(tensor.numel() * stored.bytes_per_weight) - packed
        return StoredWeight("", tensor, replace(coding, scale_bytes=scale_bytes), held=bytes_in(tensor))
