"""Sound files, at any rate, to what a model takes. Clips are never padded to one another's length."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from nsreport.config.importing import import_extra, running_user_code
from nsreport.errors import InputError, first_line
from nsreport.graph.nests import map_tensors, tensors_in
from nsreport.inputs.cutting import to_tensors
from nsreport.inputs.encoding.encoded import Encoded, labels_at
from nsreport.inputs.encoding.huggingface import find_encoder, load_processor
from nsreport.inputs.files import saved_files
from nsreport.inputs.files.samples import Samples
from nsreport.inputs.parameters import read_parameters

_LONGEST_SECONDS = 30


def encode_sounds(
    samples: Samples, labels: Any, size: int, spec: str | None, model: object
) -> Iterator[Encoded]:
    """Neighbours share a batch only if they have one shape."""
    if spec is None:
        raise InputError(
            "The inputs are sounds. Pass `--preprocessor` with a Hugging Face name or folder, or with "
            "`file.py:name` for a function from a waveform and its rate to a tensor."
        )
    found = find_encoder(spec, partial(load_processor, "AutoFeatureExtractor", "feature extractor"))
    extractor, parameters = getattr(found, "feature_extractor", found), read_parameters(model)
    own_rate = getattr(extractor, "sampling_rate", None)
    # Whisper's extractor drops what is past its window.
    seconds = min(getattr(extractor, "chunk_length", None) or _LONGEST_SECONDS, _LONGEST_SECONDS)

    def pieces() -> Iterator[tuple[Any, int, bool]]:
        for row, path in enumerate(Path(samples.folder or "", name) for name in samples.names):
            for wave, rate, is_whole in _read(path, own_rate, seconds):
                with running_user_code(f"On `{path}`, `{spec}`", InputError):
                    if own_rate:
                        made = extractor(wave, sampling_rate=rate, return_tensors="pt")
                        item = map_tensors(itemgetter(0), parameters.select(dict(made)))
                    else:
                        item = to_tensors(extractor(torch.from_numpy(wave), rate))
                yield item, row, is_whole

    long = f"Sounds of over {seconds} seconds were cut into equal samples"
    long += ", which WER leaves out." if samples.transcripts else "."
    for _, alike in groupby(pieces(), lambda piece: [each.shape for each in tensors_in(piece[0])]):
        while group := list(islice(alike, size)):
            items, rows, are_whole = zip(*group, strict=True)
            given = labels_at(labels, rows)
            if samples.transcripts:
                given = [samples.transcripts[row] if is_whole else "" for _, row, is_whole in group]
            names = tuple(samples.names[row] for row in rows)
            with running_user_code(f"Stacking what `{spec}` returned", InputError):
                batch = default_collate(list(items))
            yield Encoded(batch, given, names, () if all(are_whole) else (long,))


def _read(path: Path, rate: int | None, seconds: int) -> Iterator[tuple[Any, int, bool]]:
    """Each piece in mono, with its rate and whether it is the whole file."""
    soundfile, soxr = (import_extra(name, InputError, "speech") for name in ("soundfile", "soxr"))
    saved_files.identify(path, InputError)
    try:
        with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
            count, rate = max(math.ceil(file.frames / file.samplerate / seconds), 1), rate or file.samplerate
            for _ in range(count):
                wave = file.read(math.ceil(file.frames / count), "float32", always_2d=True).mean(1)
                if not len(wave) or not np.isfinite(wave).all():
                    raise ValueError("it is empty, or holds NaN")
                is_at_rate = rate == file.samplerate
                yield wave if is_at_rate else soxr.resample(wave, file.samplerate, rate), rate, count == 1
    except (RuntimeError, ValueError, OSError) as problem:
        why = getattr(problem, "error_string", None) or first_line(problem)
        raise InputError(
            f"`{path}` cannot be read as a sound: {why.rstrip('.')}. "
            "Save it as WAV, FLAC, MP3 or Ogg, or remove it."
        ) from problem
