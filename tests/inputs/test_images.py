import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from nsreport.config.options import Options
from nsreport.errors import InputError
from nsreport.inputs.batches import load_batches
from nsreport.inputs.spool import describe_batches

PETS = {"dog/b.PNG": 40, "dog/a.png": 30, "cat/a.png": 10, "cat/more/b.bmp": 20, "dog/c.png": 50}


def one_image(image):
    return torch.tensor(np.array(image)).movedim(-1, 0).float()


def many_images(images):
    return torch.stack([one_image(image) for image in images])


def with_keywords(image):
    return {"pixel_values": one_image(image)}


def build_transform():
    return one_image


def broken(image):
    return 1 / 0


class Classifier:
    def __init__(self, **label2id):
        self.config = SimpleNamespace(label2id=label2id)

    def __call__(self, pixel_values): ...


def draw(folder, shades):
    for name, shade in shades.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 2), shade).save(folder / name)
    return folder


def read(folder, model=None, **options):
    options = {"preprocessor": f"{__file__}:one_image"} | options
    return list(load_batches(Options(inputs=str(folder), **options), model or Classifier()))


def pixels(batch):
    return (*batch.args, *batch.kwargs.values())[0]


@pytest.mark.parametrize("name", ["one_image", "many_images", "with_keywords", "build_transform"])
def test_the_classes_take_turns_and_each_image_keeps_its_name_and_label(tmp_path, name):
    first, second = read(draw(tmp_path, PETS), preprocessor=f"{__file__}:{name}", batch_size=3)
    assert first.names + second.names == (
        "cat/a.png",
        "dog/a.png",
        "cat/more/b.bmp",
        "dog/b.PNG",
        "dog/c.png",
    )
    assert (first.labels.tolist(), second.labels.tolist()) == ([0, 1, 0], [1, 1])
    assert (pixels(first).shape, pixels(first)[:, 0, 0, 0].tolist()) == ((3, 3, 2, 4), [10, 30, 20])
    assert "`cat` is 0, `dog` is 1" in describe_batches([first]).notes[0]


def test_max_samples_covers_the_classes_and_opens_no_other_image(tmp_path):
    (draw(tmp_path, PETS) / "cat/z.png").write_text("damaged")
    [batch] = read(tmp_path, max_samples=2, preprocessor=None, tokenizer=f"{__file__}:one_image")
    assert batch.labels.tolist() == [0, 1]


def test_an_image_processor_of_transformers(tmp_path):
    from transformers import ViTImageProcessor

    ViTImageProcessor(size={"height": 8, "width": 8}).save_pretrained(tmp_path / "processor")
    [batch] = read(
        draw(tmp_path / "images", {"a.png": 0, "b.png": 255}), preprocessor=str(tmp_path / "processor")
    )
    assert (pixels(batch).shape, batch.labels) == ((2, 3, 8, 8), None)
    assert pixels(batch).mean((1, 2, 3)).tolist() == pytest.approx([-1, 1])


@pytest.mark.parametrize(
    ("names", "classes", "expected"),
    [
        (["cat/a.png", "dog/a.png"], {"Dog": 0, "bird": 1, "Cat": 2}, [2, 0]),
        (["10/a.png", "2/a.png"], {}, [10, 2]),
        (["a.png", "cat/a.png", "dog/a.png"], {}, [-100, 0, 1]),
        (["n01/a.png", "n02/a.png"], {"tench": 0, "goldfish": 1}, [0, 1]),
        (["n01/a.png", "n03/a.png"], {"tench": 0, "goldfish": 1, "shark": 2}, ["n01", "n03"]),
        (["images/a.png"], {}, ["images"]),
    ],
)
def test_subfolders_are_numbered_only_where_the_numbers_can_be_told(tmp_path, names, classes, expected):
    [batch] = read(draw(tmp_path, dict.fromkeys(names, 0)), Classifier(**classes))
    assert list(batch.labels) == expected
    assert batch.notes


def test_hidden_files_and_loops_are_passed_over_and_other_files_are_noted(tmp_path):
    draw(tmp_path, {"a.png": 0, "._a.png": 0, ".cache/b.png": 0, "__MACOSX/c.png": 0})
    (tmp_path / "README.md").write_text("Pets")
    (tmp_path / "again").symlink_to(tmp_path)
    [batch] = read(tmp_path)
    assert (batch.names, batch.labels) == (("a.png",), None)
    assert "1 file: `README.md`" in batch.notes[0]


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Orientation: a quarter turn.
    Image.new("RGB", (4, 2)).save(tmp_path / "a.jpg", exif=exif)
    assert pixels(read(tmp_path)[0]).shape == (1, 3, 4, 2)


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ([], {}, "no images"),
        (["train/cat/a.png", "val/cat/a.png"], {}, "splits and not classes"),
        (["a.png"], {"preprocessor": None}, "Pass `--preprocessor`"),
        (["a.png"], {"preprocessor": f"{__file__}:broken"}, "(?s)Given one image.*ZeroDivisionError"),
        (["cat/a.png", "dgo/a.png"], {"model": Classifier(cat=0, dog=1)}, "`dgo/a.png`.*mean `dog`"),
    ],
)
def test_a_bad_folder_names_the_cause(tmp_path, names, options, message):
    with pytest.raises(InputError, match=message):
        read(draw(tmp_path, dict.fromkeys(names, 0)), **options)


@pytest.mark.parametrize(
    ("content", "message"), [("damaged", "as an image"), ("version https://git-lfs.github.com", "Git LFS")]
)
def test_a_bad_image_is_named(tmp_path, content, message):
    (draw(tmp_path, PETS) / "dog/z.png").write_text(content)
    with pytest.raises(InputError, match=rf"z\.png.*{message}"):
        read(tmp_path)


def test_without_pillow_the_extra_is_named(tmp_path, monkeypatch):
    draw(tmp_path, PETS)
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(InputError, match=r"nsreport\[images\]"):
        read(tmp_path)
