"""An ONNX model, read at once: a factory may write its next model to the same path."""

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nsreport.errors import SpecError, first_line

# Protobuf holds 2 GiB at most, so larger weights stay in their files.
_MOST_INLINE_BYTES = 3 * 2**29
_CHUNK_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class OnnxFile:
    name: str
    """For the start of a message."""
    proto: Any
    folder: Path | None = None
    """Where the external data is, if the proto still refers to any."""

    def digest(self) -> bytes:
        """Of the nodes and all the weights. Exporters' notes are left out: they hold this machine's paths."""
        parts = []
        for node in self.proto.graph.node:
            settings = [each.SerializeToString(deterministic=True) for each in node.attribute]
            wiring = repr((node.op_type, list(node.input), list(node.output))).encode()
            parts.append(hashlib.sha256(b"".join([wiring, *settings])).digest())
        for tensor in self.proto.graph.initializer:
            sha = hashlib.sha256(repr((tensor.name, tensor.data_type, list(tensor.dims))).encode())
            for chunk in self._data(tensor):
                sha.update(chunk)
            parts.append(sha.digest())
        return hashlib.sha256(b"".join(sorted(parts))).digest()

    def _data(self, tensor: Any) -> Iterator[bytes]:
        if not _is_external(tensor):
            yield tensor.raw_data or tensor.SerializeToString(deterministic=True)
            return
        path, start, length = _place(tensor, self.folder or Path())
        with path.open("rb") as file:
            file.seek(start)
            for done in range(0, length, _CHUNK_BYTES):
                yield file.read(min(_CHUNK_BYTES, length - done))


def read_onnx(source: Any) -> OnnxFile:
    """`source` is a path or a `ModelProto`, which is copied."""
    is_file = isinstance(source, Path)
    name = f"`{source}`" if is_file else "The `ModelProto`"
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    try:
        import onnx
        import onnxruntime  # noqa: F401
        from google.protobuf.message import DecodeError
    except ImportError as error:
        raise SpecError(
            f"{name} is an ONNX model, which needs nsreport's extra `onnx` ({first_line(error)}). "
            "Install `onnx` and `onnxruntime`."
        ) from error
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(source.read_bytes()) if is_file else proto.CopyFrom(source)
    except DecodeError:
        proto.Clear()
    if not (proto.graph.output and proto.opset_import):
        raise SpecError(f"{name} is cut short, or is no ONNX model. Export or copy it again.")
    folder = source.parent.absolute() if is_file else Path.cwd()
    external = [tensor for tensor in _tensors(proto.graph) if _is_external(tensor)]
    if sum(_checked_length(name, tensor, folder) for tensor in external) > _MOST_INLINE_BYTES:
        return OnnxFile(name, proto, folder)
    file = OnnxFile(name, proto, folder)
    for tensor in external:
        tensor.raw_data = b"".join(file._data(tensor))
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return OnnxFile(name, proto)


def _tensors(graph: Any) -> Iterator[Any]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from _tensors(attribute.g)


def _is_external(tensor: Any) -> bool:
    return bool(tensor.data_location == tensor.EXTERNAL and not tensor.raw_data)


def _place(tensor: Any, folder: Path) -> tuple[Path, int, int]:
    """The file, the offset and the length of a tensor's data."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    path, start = folder / entries.get("location", ""), int(entries.get("offset", 0))
    return path, start, int(entries["length"]) if "length" in entries else path.stat().st_size - start


def _checked_length(name: str, tensor: Any, folder: Path) -> int:
    location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    if Path(location).is_absolute() or ".." in Path(location).parts:
        raise SpecError(
            f"{name} keeps its weights in `{location}`, outside its own folder, which ONNX does not allow. "
            "Save it again with the data beside it."
        )
    if not (folder / location).is_file():
        raise SpecError(
            f"{name} keeps its weights in `{location}`, which is missing. Keep that file beside the model, "
            "under that name."
        )
    path, start, length = _place(tensor, folder)
    if length < 0 or start + length > path.stat().st_size:
        raise SpecError(
            f"{name} keeps its weights in `{location}`, which is cut short: it ends before those of "
            f"`{tensor.name}`. Export or copy both files again."
        )
    return length
