"""Image files to batches of pixels."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import default_collate

from nsreport.config.importing import running_user_code
from nsreport.errors import InputError, explaining
from nsreport.graph.nests import tensors_in
from nsreport.inputs.cutting import to_tensors
from nsreport.inputs.encoding.encoded import Encoded
from nsreport.inputs.encoding.huggingface import find_encoder, load_processor
from nsreport.inputs.files import saved_files
from nsreport.inputs.parameters import Parameters, read_parameters

Preprocess = Callable[[list[Any]], object]


def make_image_encoder(
    spec: str | None, model: object, folder: Path, example: str
) -> Callable[[list[str], Any], Encoded]:
    """A function from files and their labels to a batch, by the value of `--preprocessor`."""
    if spec is None:
        raise InputError(
            "The inputs are images. Pass `--preprocessor` with a Hugging Face name or folder, or with "
            "`file.py:name` for a function from an image to a tensor."
        )
    image = open_image(folder / example)
    preprocessor = find_encoder(spec, partial(load_processor, "AutoImageProcessor", "image processor"))
    if hasattr(preprocessor, "save_pretrained"):
        preprocess: Preprocess = partial(_for_transformers, preprocessor, read_parameters(model))
    else:
        preprocess = _for_lists(preprocessor, image, spec)

    def encode(names: list[str], labels: Any) -> Encoded:
        images = [open_image(folder / name) for name in names]
        with running_user_code(f"On the batch that starts at `{folder / names[0]}`, `{spec}`", InputError):
            return Encoded(preprocess(images), labels, tuple(names))

    return encode


def open_image(path: Path) -> Any:
    """Upright and in RGB. An image of more than 8 bits keeps its mode, since RGB would clip it."""
    try:
        from PIL import Image, ImageOps
    except ImportError:
        raise InputError("Reading images needs Pillow. Run `pip install 'nsreport[images]'`.") from None
    saved_files.identify(path, InputError)
    with (
        explaining(InputError, f"`{path}` cannot be read as an image", "Replace or remove it."),
        Image.open(path) as file,
    ):
        image = ImageOps.exif_transpose(file)
        return image if image.mode.startswith(("I", "F")) else image.convert("RGB")


def _for_transformers(processor: Any, parameters: Parameters, images: list[Any]) -> object:
    return parameters.select(dict(processor(images=images, return_tensors="pt")))


def _for_lists(function: Callable[[Any], object], example: Any, spec: str) -> Preprocess:
    """A function may take a list of images, or one image as torchvision's transforms do."""
    as_list = f"Given a list of images, `{spec}`"
    try:
        with running_user_code(as_list, InputError):
            sizes = [_first_axis(function([example.copy() for _ in range(size)])) for size in (1, 2)]
        if sizes == [1, 2]:
            return function
        refusal = f"{as_list} does not return a tensor with a row for each."
    except InputError as error:
        refusal = str(error)
    try:
        with running_user_code(f"Given one image, `{spec}`", InputError):
            function(example.copy())
    except InputError as error:
        raise InputError(f"{error}\n{refusal}") from error
    return lambda images: default_collate([to_tensors(function(image)) for image in images])


def _first_axis(batch: object) -> int | None:
    return next((len(tensor) for tensor in tensors_in(to_tensors(batch)) if tensor.ndim), None)
