"""The models and data that the benchmarks share. PHOTOS names a folder, SENTENCES a file."""

import itertools
import os
from pathlib import Path

from torch.ao.quantization import get_default_qconfig_mapping

from examples.text import models as text
from examples.vision import models as vision


def photos(start, count, size):
    return [vision.pictures(first, size) for first in range(start, start + count, size)]


def int8_resnet(mapping=None, calibration_start=0):
    mapping = mapping or get_default_qconfig_mapping("x86")
    return vision.quantize(vision.float_model(), mapping, vision.pictures(calibration_start, 16))


def lines():
    """One sentence a line, up to the first tab."""
    file = Path(os.environ.get("SENTENCES", Path(text.__file__).with_name("reviews.txt")))
    return itertools.cycle(line.partition("\t")[0] for line in file.read_text().splitlines())


def sentences(start, count, size, name=text.NAME):
    from transformers import AutoTokenizer

    chosen = list(itertools.islice(lines(), start, start + count))
    settings = {"padding": "max_length", "max_length": 32, "truncation": True, "return_tensors": "pt"}
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    encoded = tokenizer(chosen, **settings)
    keys = ("input_ids", "attention_mask")
    return [{key: encoded[key][first : first + size] for key in keys} for first in range(0, count, size)]


def call(model, batch):
    return model(**batch) if isinstance(batch, dict) else model(batch)
