"""Lists a folder's images or sounds, with their transcripts or their subfolders as labels."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, zip_longest
from pathlib import Path

from nsreport.config.options import InputOptions
from nsreport.config.specs import is_image, is_sound
from nsreport.errors import InputError
from nsreport.inputs.files.samples import Samples
from nsreport.inputs.files.transcripts import Transcripts, read_transcripts
from nsreport.tasks import task_of
from nsreport.wording import counted, listed

_SYSTEM_FILES = {"__MACOSX", "Thumbs.db", "desktop.ini"}
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}


def list_samples(folder: Path, options: InputOptions, model: object) -> Samples:
    """The subfolders take turns, so that the first samples cover the classes."""
    # macOS and Linux spell accents differently, and must give the same order.
    found = sorted(_files(folder, ()), key=lambda name: unicodedata.normalize("NFC", name))
    is_sample = max(is_image, is_sound, key=lambda is_kind: sum(map(is_kind, found)))
    by_class = defaultdict(list)
    for name in filter(is_sample, found):
        by_class[_subfolder(name)].append(name)
    if not by_class:
        raise InputError(
            f"`{folder}` is a folder with no images or sounds, such as `.jpg` or `.wav` files. Give one "
            "file of inputs, or read the folder in a function: `data.py:batches`."
        )
    classes = [name for name in by_class if name]
    names = [name for name in chain.from_iterable(zip_longest(*by_class.values())) if name]
    others = [name for name in found if not is_sample(name)]
    task = task_of(model)
    transcribes = task.transcribes if task else is_sample is is_sound
    written = Transcripts()
    if transcribes and options.labels != "none":
        written = read_transcripts(folder, names, others, options)
    has_labels = classes and options.labels != "none" and not (written.texts or (task and transcribes))
    if has_labels and len(classes) > 1 and _SPLITS.issuperset(map(str.lower, classes)):
        raise InputError(
            f"The subfolders of `{folder}` are {listed(classes)}, which are splits and not classes. "
            f"Give one of them, such as `{folder / classes[-1]}`, or pass `--labels none`."
        )
    others = [name for name in others if name not in written.files]
    kind = "images" if is_sample is is_image else "sounds"
    note = f"Only {kind} are read, which leaves out {counted(len(others), 'file')}: {listed(others)}."
    return Samples(
        names=names,
        labels=[_subfolder(name) for name in names] if has_labels else None,
        transcripts=written.texts,
        places=[f"`{name}`" for name in names],
        folder=folder,
        notes=(*written.notes, *[note] * bool(others)),
    )


def _subfolder(name: str) -> str | None:
    return unicodedata.normalize("NFC", name.partition("/")[0]) if "/" in name else None


def _files(folder: Path, above: tuple[Path, ...]) -> Iterator[str]:
    """Follows links, except one that leads back to a folder above."""
    if (real := folder.resolve()) in above:
        return
    try:
        with os.scandir(folder) as listing:
            entries = [(entry.name, entry.is_dir()) for entry in listing]
    except OSError as problem:
        raise InputError(f"`{folder}` cannot be read: {problem.strerror}.") from None
    for name, is_folder in entries:
        if name.startswith(".") or name in _SYSTEM_FILES:
            continue
        if is_folder:
            yield from (f"{name}/{inner}" for inner in _files(folder / name, (*above, real)))
        else:
            yield name
