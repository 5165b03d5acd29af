"""An OpenVINO model, read at once: a factory may write its next model to the same path."""

import re
import tempfile
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from nsreport.errors import SpecError
from nsreport.runtimes.openvino.sources import SOURCE
from nsreport.runtimes.runtime import needing_extra, require_weights

QUANTIZED = re.compile(
    rb'type="Fake(Quantize|Convert)"|element_type="([iu][2-8]|nf4|f[48]e\w+)" shape="\d+, '
)
_PLACE = re.compile(r"(Exception from|Check '.*?' failed at) \S+:\d+:")


@dataclass(frozen=True, eq=False)
class OpenVinoFile:
    name: str
    """For the start of a message."""
    model: Any | None
    """None for a compiled model whose source is not known."""
    compiled: Any | None = None
    """The user's own, with its settings."""
    is_quantized: bool = False


def plain_words(error: Exception) -> str:
    return " ".join(_PLACE.sub("", str(error)).split())[:600]


def read_openvino(source: Any) -> OpenVinoFile:
    """`source` is a path, a `Model` or a `CompiledModel`."""
    if isinstance(source, Path):
        return _read(source)
    name = f"The `{type(source).__name__}`"
    openvino = _import(name)
    if isinstance(source, openvino.CompiledModel):
        origin = getattr(source, SOURCE, None)
        if isinstance(origin, Path) and origin.suffix.lower() != ".xml":
            origin = openvino.Core().read_model(origin)
        is_known = isinstance(origin, Path) or type(origin).__name__ == "Model"
        return (
            replace(read_openvino(origin), compiled=source) if is_known else OpenVinoFile(name, None, source)
        )
    # NNCF gives its base class.
    model = source if isinstance(source, openvino.Model) else openvino.Model(source)
    # A clone would share its constants, which may be mapped from a file.
    with tempfile.TemporaryDirectory() as folder:
        openvino.save_model(model, path := Path(folder, "model.xml"), compress_to_fp16=False)
        return replace(_read(path), name=name)


def _read(path: Path) -> OpenVinoFile:
    openvino, data = _import(f"`{path}`"), path.with_suffix(".bin")
    try:
        root = ElementTree.fromstring(text := path.read_bytes())
    except ElementTree.ParseError:
        root = None
    if root is None or root.tag != "net":
        raise SpecError(f"`{path}` is cut short, or is no OpenVINO model. Save or copy it again.")
    stored = [each.attrib for each in root.iter("data") if {"offset", "size"} <= each.attrib.keys()]
    needed = max((int(each["offset"]) + int(each["size"]) for each in stored), default=0)
    if needed:
        require_weights(f"`{path}`", path.parent, data.name, needed)
    try:
        model = openvino.Core().read_model(text, data.read_bytes() if needed else b"")
    except RuntimeError as error:
        raise SpecError(f"`{path}` is refused by OpenVINO: {plain_words(error)}") from error
    return OpenVinoFile(f"`{path}`", model, is_quantized=bool(QUANTIZED.search(text)))


def _import(name: str) -> Any:
    with needing_extra(f"{name} is an OpenVINO model", "openvino", "Install `openvino`."):
        return import_module("openvino")
