"""The packages that a job has to install for these specs, as far as their names and files tell."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from nsreport.config.specs import CodeSpec, HubSpec, is_image, is_sound, parse_spec

# As in pyproject.toml. The Action installs nsreport without them, since the models run on the job's packages.
EXTRAS = {
    "detection": ["pillow", "scipy"],
    "executorch": ["executorch>=1.4"],
    "gguf": ["accelerate", "gguf", "llama-cpp-python>=0.3.16", "transformers"],
    "hf": ["safetensors", "transformers"],
    "onnx": ["onnx>=1.17", "onnxruntime>=1.21"],
    "openvino": ["openvino>=2025.0"],
    "speech": ["rapidfuzz>=3", "soundfile>=0.12", "soxr"],
}
_BY_SUFFIX = {
    ".onnx": "onnx",
    ".xml": "openvino",
    ".pte": "executorch",
    ".gguf": "gguf",
    **dict.fromkeys((".safetensors", ".txt", ".csv", ".tsv", ".json", ".jsonl", ".ndjson"), "hf"),
}


def packages_for(specs: Iterable[str], folder: Path) -> list[str]:
    extras = {extra for spec in specs for extra in _extras(spec, folder)}
    return sorted({package for extra in extras for package in EXTRAS[extra]})


def _extras(spec: str, folder: Path) -> Iterator[str]:
    parsed = parse_spec(spec)
    if isinstance(parsed, HubSpec):
        yield "hf"
        names = [parsed.name, f"folder.{Path(parsed.name).name}"]
    elif isinstance(parsed, CodeSpec):
        names = [parsed.weights or ""]
    else:
        names = [parsed.path, *(path.name for path in (folder / parsed.path).rglob("*"))]
    if any(map(is_sound, names)):
        yield from ("hf", "speech")
    elif any(map(is_image, names)) and "config.json" not in names:
        # Only the model could tell whether it detects, or reads text.
        yield from ("hf", "detection", "speech")
    else:
        yield from filter(None, (_BY_SUFFIX.get(Path(name).suffix.lower()) for name in names))
