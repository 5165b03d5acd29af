"""A reader for each quantizer library. Classes are known by their names, so none has to be installed."""

from functools import lru_cache

from torch import Tensor, nn

from nsreport.runtimes.torch.quantization.readers.bitsandbytes import BitsAndBytes
from nsreport.runtimes.torch.quantization.readers.brevitas import Brevitas
from nsreport.runtimes.torch.quantization.readers.compressed_tensors import CompressedTensors
from nsreport.runtimes.torch.quantization.readers.gguf import Gguf
from nsreport.runtimes.torch.quantization.readers.hqq import Hqq
from nsreport.runtimes.torch.quantization.readers.quanto import Quanto
from nsreport.runtimes.torch.quantization.readers.reader import Reader, is_from
from nsreport.runtimes.torch.quantization.readers.torchao import Torchao
from nsreport.runtimes.torch.quantization.readers.torchao_qat import TorchaoQat

# The first that fits reads.
READERS: tuple[Reader, ...] = (
    TorchaoQat(),
    Torchao(),
    Quanto(),
    BitsAndBytes(),
    Hqq(),
    CompressedTensors(),
    Brevitas(),
    Gguf(),
)
_BY_MARK = {reader.mark: reader for reader in READERS if reader.mark}


def reader_of(item: nn.Module | Tensor) -> Reader | None:
    marked = (reader for mark, reader in _BY_MARK.items() if mark in vars(item))
    return _reader_of_class(item.__class__) or next(marked, None)  # type: ignore[arg-type]


def kinds_of_module(module: nn.Module) -> tuple[str, ...] | None:
    """Set for a module that a reader takes as one op."""
    reader = reader_of(module)
    kind = reader.kind(module) if reader else None
    return (kind,) if kind else None


def rewrites_caches(cls: type) -> bool:
    reader = _reader_of_class(cls)
    return reader is not None and any(base.__name__ in reader.caching_classes for base in cls.__mro__)


def settle(module: nn.Module) -> None:
    for reader in READERS:
        reader.settle(module)


@lru_cache(maxsize=1024)
def _reader_of_class(cls: type) -> Reader | None:
    return next((reader for reader in READERS if reader.package and is_from(cls, reader.package)), None)
