"""The quantized engine, and the machine that it runs on."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path

import torch

from nsreport.errors import ConfigError, did_you_mean
from nsreport.report.schema import Machine
from nsreport.runtimes.torch.avx2 import is_held_to_avx2

_PACKAGES = ("nsreport", "torch", "torchao", "transformers", "numpy")
# Recorded where the run imported them: by module, the distribution.
_RUNTIMES = {
    **{
        name: name
        for name in ("onnxruntime", "onnx", "executorch", "openvino", "bitsandbytes", "hqq", "brevitas")
    },
    "ai_edge_litert": "ai-edge-litert",
    "llama_cpp": "llama-cpp-python",
    "optimum.quanto": "optimum-quanto",
    "compressed_tensors": "compressed-tensors",
}
# What changes the result of an integer kernel.
_INTEGER_EXTENSIONS = ("avx512_vnni", "avx_vnni", "amx_int8", "asimddp", "i8mm")
# These choose their kernels by the CPU, whatever `:avx2` says.
_NEVER_HELD = ("onnxruntime", "openvino", "llama_cpp")
_BY_PREFERENCE = ("x86", "qnnpack", "fbgemm", "onednn")


@contextmanager
def use_engine(name: str | None) -> Iterator[str]:
    """Set it before a model is built or loaded: weights are packed for the engine of that moment."""
    before, available = current_engine(), _working_engines()
    if name is None and before not in available:
        # torch starts with `none` on Apple Silicon, and with `x86` in some builds for ARM Linux.
        name = next((engine for engine in _BY_PREFERENCE if engine in available), None)
    if name is not None and name not in available:
        raise ConfigError(
            f"This CPU and this build of torch have no `{name}` engine.{did_you_mean(name, available)} "
            f"Choose --backend from: {', '.join(available)}."
        )
    if name is not None:
        torch.backends.quantized.engine = name
    try:
        yield name or before
    finally:
        if name is not None and before in available:
            torch.backends.quantized.engine = before


def current_engine() -> str:
    """Only torch's own quantized kernels have an engine, and they are deprecated."""
    return str(getattr(_engines(), "engine", "none"))


def _engines() -> object:
    return getattr(torch.backends, "quantized", None)


def _working_engines() -> list[str]:
    is_arm = platform.machine().lower().startswith(("arm", "aarch"))
    broken = {"none", "x86", "fbgemm"} if is_arm else {"none"}
    return sorted(set(getattr(_engines(), "supported_engines", ())) - broken)


def describe_machine() -> Machine:
    cpuinfo = ""
    with suppress(OSError):
        cpuinfo = Path("/proc/cpuinfo").read_text()
    model = re.search(r"^model name\s*:\s*(.+)$", cpuinfo, re.MULTILINE)
    versions = {}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    for module, package in _RUNTIMES.items():
        if module in sys.modules:
            try:
                versions[package] = metadata.version(package)
            except metadata.PackageNotFoundError:  # another build of it, such as onnxruntime-gpu
                versions[package] = getattr(sys.modules[module], "__version__", "unknown")
    return Machine(
        cpu=model[1] if model else platform.processor() or platform.machine(),
        instruction_set=_instruction_set(set(cpuinfo.split())),
        threads=torch.get_num_threads(),
        python=platform.python_version(),
        packages=versions,
    )


def _instruction_set(flags: set[str]) -> str:
    vector = torch.backends.cpu.get_cpu_capability().lower()
    limits = [
        os.environ.get(name, "").lower() for name in ("FBGEMM_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA")
    ]
    is_held = is_held_to_avx2() and not any(module in sys.modules for module in _NEVER_HELD)
    extensions = [] if is_held else [name for name in _INTEGER_EXTENSIONS if name in flags]
    return "+".join(dict.fromkeys([vector, *extensions, *filter(None, limits)]))
