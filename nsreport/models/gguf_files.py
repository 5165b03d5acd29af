"""A GGUF file as a transformers model with float weights, each marked with the type that the file has."""

import re
from pathlib import Path
from typing import Any

from torch import nn

from nsreport.config.importing import import_extra
from nsreport.errors import SpecError
from nsreport.inputs.files import saved_files
from nsreport.runtimes.torch.quantization.readers.gguf import GGUF_MARK, GgufType

_CASTS = {"F16": "float16", "BF16": "bfloat16"}


def is_gguf(path: Path) -> bool:
    with saved_files.reading(path, SpecError), path.open("rb") as file:
        return file.read(4) == b"GGUF"


def mark_types(model: Any, path: Path) -> None:
    gguf = import_extra("gguf", SpecError)
    file = gguf.GGUFReader(path)
    architectures = {name: key for key, name in gguf.MODEL_ARCH_NAMES.items()}
    architecture = architectures[file.fields["general.architecture"].contents()]
    names = gguf.get_tensor_name_map(architecture, model.config.num_hidden_layers)
    tensors = {tensor.name: tensor for tensor in file.tensors}
    parameter: nn.Parameter
    for name, parameter in model.named_parameters():
        for parts in _spellings(name):
            found = [tensors.get(f"{names.get_name(part)}.weight") for part in parts]
            if all(each is not None for each in found):
                if mark := _type_of(found, gguf.GGML_QUANT_SIZES):
                    setattr(parameter, GGUF_MARK, mark)
                break


def _spellings(name: str) -> list[list[str]]:
    """The ways in which a file may hold a parameter: as one tensor, or as two that transformers joins.

    A file stacks a block's experts, which a model may keep apart.
    """
    stem = re.sub(r"\.experts\.\d+\.", ".experts.", name.removesuffix(".weight"))
    return [[stem], [stem.replace("gate_up_proj", half) for half in ("gate_proj", "up_proj")]]


def _type_of(tensors: list[Any], sizes: Any) -> GgufType | None:
    """None for plain float32."""
    kinds = list(dict.fromkeys(tensor.tensor_type for tensor in tensors))
    if all(kind.name == "F32" for kind in kinds):
        return None
    # The narrowest leads, since a name's first number is read as its bits.
    kinds.sort(key=lambda kind: sizes[kind][1] / sizes[kind][0])
    block = sizes[kinds[0]][0]
    size = sum(int(tensor.n_bytes) for tensor in tensors) / sum(int(tensor.n_elements) for tensor in tensors)
    name = "+".join(_CASTS.get(kind.name, kind.name) for kind in kinds)
    return GgufType(name, block if block > 1 else None, size)
