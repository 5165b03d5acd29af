"""Sound files, at any rate, to what a model takes. Clips are never padded to one another's length."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate

from nsreport.config.importing import import_extra, running_user_code
from nsreport.errors import InputError, first_line
from nsreport.inputs.cutting import to_tensors
from nsreport.inputs.encoding.huggingface import find_encoder, load_processor
from nsreport.inputs.files import saved_files
from nsreport.inputs.parameters import read_parameters

LONGEST_SECONDS = 30


class SoundEncoder:
    def __init__(self, spec: str | None, model: object) -> None:
        if spec is None:
            raise InputError(
                "The inputs are sounds. Pass `--preprocessor` with a Hugging Face name or folder, or with "
                "`file.py:name` for a function from a waveform and its rate to a tensor."
            )
        found = find_encoder(
            spec, lambda *name: load_processor("AutoFeatureExtractor", "feature extractor", *name)
        )
        self._extractor = getattr(found, "feature_extractor", found)
        self._spec, self._parameters = spec, read_parameters(model)
        self._rate: int | None = getattr(self._extractor, "sampling_rate", None)
        # Whisper's extractor drops what is past its window.
        self.seconds = min(getattr(self._extractor, "chunk_length", None) or LONGEST_SECONDS, LONGEST_SECONDS)

    def pieces(self, path: Path) -> Iterator[tuple[Any, bool]]:
        """Each as a batch of one, and whether it is the whole file."""
        for wave, rate, is_whole in self._read(path):
            with running_user_code(f"On `{path}`, `{self._spec}`", InputError):
                if self._rate:
                    made = self._extractor(wave, sampling_rate=rate, return_tensors="pt")
                    item = self._parameters.select(dict(made))
                else:
                    item = default_collate([to_tensors(self._extractor(torch.from_numpy(wave), rate))])
            yield item, is_whole

    def _read(self, path: Path) -> Iterator[tuple[Any, int, bool]]:
        soundfile, soxr = (import_extra(name, InputError, "speech") for name in ("soundfile", "soxr"))
        saved_files.identify(path, InputError)
        try:
            with path.open("rb") as raw, soundfile.SoundFile(raw) as file:
                count, rate = (
                    math.ceil(file.frames / file.samplerate / self.seconds),
                    self._rate or file.samplerate,
                )
                for _ in range(max(count, 1)):
                    wave = file.read(math.ceil(file.frames / max(count, 1)), "float32", always_2d=True).mean(
                        1
                    )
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
