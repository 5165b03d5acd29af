"""Makes torch choose its kernels as it does on a CPU that has AVX2 and no VNNI.

The variables of `:avx2` limit each library, but torch chooses between the libraries by asking the CPU itself.
On one with VNNI it picks oneDNN, whose AVX2 kernels overflow where those of a real AVX2 CPU do not.
"""

import os
from functools import partial
from typing import Any

import torch

from nsreport.config.backends import variables_for

# torch takes a kernel back once its library is collected.
_libraries: list[torch.library.Library] = []


def hold_to_avx2_if_asked() -> None:
    """Lasts as long as the process, so only a worker calls it."""
    if _libraries or any(os.environ.get(name) != value for name, value in variables_for(":avx2").items()):
        return
    library = torch.library.Library("aten", "IMPL")
    _libraries.append(library)
    for op in (torch.ops.aten._int_mm.default, torch.ops.aten._int_mm.out):
        library.impl(op, partial(_without_onednn, op), "BackendSelect", with_keyset=True)
    if not hasattr(torch.backends, "quantized"):
        return
    engine = torch.backends.quantized.engine
    type(torch.backends.quantized).engine = _X86AsFbgemm()  # type: ignore[attr-defined]
    if engine == "x86":
        torch.backends.quantized.engine = engine


def is_held_to_avx2() -> bool:
    return bool(_libraries)


def _without_onednn(op: Any, keys: Any, *args: Any, **kwargs: Any) -> Any:
    """Only this op goes without: an AVX2 CPU does use oneDNN for float convolutions."""
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        return op.redispatch(keys.remove(torch._C.DispatchKey.BackendSelect), *args, **kwargs)
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)


class _X86AsFbgemm:
    """Without VNNI the `x86` engine is fbgemm for every op. A factory may set `x86` and read it back."""

    def __init__(self) -> None:
        self._torchs = vars(type(torch.backends.quantized))["engine"]
        self._is_x86 = False

    def __get__(self, module: object, kind: object = None) -> str:
        engine: str = self._torchs.__get__(module, kind)
        return "x86" if self._is_x86 and engine == "fbgemm" else engine

    def __set__(self, module: object, engine: str) -> None:
        self._torchs.__set__(module, "fbgemm" if engine == "x86" else engine)
        self._is_x86 = engine == "x86"
