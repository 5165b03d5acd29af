"""A GGUF file as a transformers model with float weights, each marked with the type that the file has."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from nsreport.errors import SpecError
from nsreport.inputs import saved_files

GGUF_MARK = "nsreport_gguf_type"
_CASTS = {"F16": "float16", "BF16": "bfloat16"}


@dataclass(frozen=True)
class GgufType:
    name: str
    block_size: int | None
    bytes_per_weight: float


def is_gguf(path: Path) -> bool:
    with saved_files.reading(path, SpecError), path.open("rb") as file:
        return file.read(4) == b"GGUF"


def mark_types(model: Any, path: Path) -> None:
    gguf = saved_files.import_extra("gguf", SpecError)
    file = gguf.GGUFReader(path)
    architectures = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}
    architecture = architectures[file.fields["general.architecture"].contents()]
    names = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)
    types = {tensor.name: tensor.tensor_type for tensor in file.tensors}
    parameter: nn.Parameter
    for name, parameter in model.named_parameters():
        stored = types.get(names.get_name(name, try_suffixes=(".weight",)))
        if stored is not None and stored.name != "F32":
            block, size = gguf.GGML_QUANT_SIZES[stored]
            mark = GgufType(_CASTS.get(stored.name, stored.name), block if block > 1 else None, size / block)
            setattr(parameter, GGUF_MARK, mark)
