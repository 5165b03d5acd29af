"""An ONNX model, read at once: a factory may write its next model to the same path."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nsreport.errors import SpecError
from nsreport.runtimes.runtime import needing_extra, require_weights

# Protobuf holds 2 GiB at most, so larger weights stay in their files.
_MOST_INLINE_BYTES = 3 * 2**29
_CHUNK_BYTES = 2**24
# Exporters' notes and hints. They hold this machine's paths, and names that differ from run to run.
_NOTES = {
    *("doc_string", "metadata_props", "value_info", "dim_param", "producer_name", "producer_version"),
    *("ModelProto.model_version", "ModelProto.domain", "GraphProto.name", "NodeProto.name"),
}
_UNORDERED = {"node", "attribute", "initializer", "sparse_initializer", "functions", "opset_import"}


@dataclass(frozen=True, eq=False)
class OnnxFile:
    name: str
    """For the start of a message."""
    proto: Any
    folder: Path | None = None
    """Where the external data is, if the proto still refers to any."""

    def digest(self) -> bytes:
        """Of all that says what the model computes, wherever its weights are kept."""
        return self._digest(self.proto)

    def _digest(self, message: Any) -> bytes:
        sha = hashlib.sha256()
        if _is_tensor(message):
            sha.update(repr((message.name, message.data_type, list(message.dims))).encode())
            for chunk in self._data(message):
                sha.update(chunk)
            return sha.digest()
        for field, values in _fields(message):
            parts = [self._digest(each) for each in values] if field.message_type else values
            sha.update(repr((field.name, sorted(parts) if field.name in _UNORDERED else parts)).encode())
        return sha.digest()

    def load(self, tensor: Any) -> None:
        """Puts an external tensor's data into it."""
        tensor.raw_data = b"".join(self._data(tensor))
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")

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
    with needing_extra(f"{name} is an ONNX model", "onnx", "Install `onnx` and `onnxruntime`."):
        import onnx
        import onnxruntime  # noqa: F401
        from google.protobuf.message import DecodeError
    proto = onnx.ModelProto()
    try:
        proto.ParseFromString(source.read_bytes()) if is_file else proto.CopyFrom(source)
    except DecodeError:
        proto.Clear()
    if not (proto.graph.output and proto.opset_import):
        raise SpecError(f"{name} is cut short, or is no ONNX model. Export or copy it again.")
    folder = source.parent.absolute() if is_file else Path.cwd()
    external = [tensor for tensor in _tensors(proto) if _is_external(tensor)]
    if sum(_checked_length(name, tensor, folder) for tensor in external) > _MOST_INLINE_BYTES:
        return OnnxFile(name, proto, _follow_links(external, folder))
    file = OnnxFile(name, proto, folder)
    for tensor in external:
        file.load(tensor)
    return OnnxFile(name, proto)


def in_one_folder(models: Sequence[tuple[Any, Path | None]]) -> Path | None:
    """Points the external tensors of these protos, each in its folder, at their files from one folder."""
    external = [(k, folder) for proto, folder in models if folder for k in _tensors(proto) if _is_external(k)]
    for tensor, folder in external:
        for entry in (each for each in tensor.external_data if each.key == "location"):
            entry.value = str(folder / entry.value)
    return _follow_links([tensor for tensor, _ in external], Path()) if external else None


def _follow_links(external: list[Any], folder: Path) -> Path:
    """Points the tensors at the real files, and gives the folder that holds them all.

    ONNX Runtime follows no link out of the model's folder, and the Hub's cache has only links.
    """
    locations = [entry for tensor in external for entry in tensor.external_data if entry.key == "location"]
    real = {name: (folder / name).resolve() for name in {entry.value for entry in locations}}
    common = Path(os.path.commonpath([path.parent for path in real.values()]))
    for entry in locations:
        entry.value = real[entry.value].relative_to(common).as_posix()
    return common


def _fields(message: Any) -> Iterator[tuple[Any, list[Any]]]:
    """Each that is set and is no note, with its value or values."""
    for field, value in message.ListFields():
        if _NOTES.isdisjoint((field.name, f"{message.DESCRIPTOR.name}.{field.name}")):
            is_repeated = hasattr(value, "extend")
            yield field, list(value) if is_repeated else [value]


def _tensors(message: Any) -> Iterator[Any]:
    if _is_tensor(message):
        yield message
        return
    for field, values in _fields(message):
        for each in values if field.message_type else ():
            yield from _tensors(each)


def _is_tensor(message: Any) -> bool:
    return bool(message.DESCRIPTOR.name == "TensorProto")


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
    require_weights(name, folder, location)
    _, start, length = _place(tensor, folder)
    require_weights(name, folder, location, start + max(length, 0))
    return length
