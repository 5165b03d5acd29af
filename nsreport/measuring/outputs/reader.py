"""Pairs the outputs of two models by name, and gives each its reading."""

import copy
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import torch
from torch import Tensor

from nsreport.config.options import MeasuringOptions
from nsreport.errors import ComparisonError, ConfigError, did_you_mean
from nsreport.inputs.batch import Batch
from nsreport.inputs.parameters import read_parameters
from nsreport.measuring.outputs import padding, roles
from nsreport.measuring.outputs.leaves import ABSENT, Leaf, LeafFinder, Leaves
from nsreport.report.renaming import renamed
from nsreport.report.schema import MeasuredOutput, Reading, SkippedOutput
from nsreport.report.schema.measurement import DECODED
from nsreport.tasks import task_of
from nsreport.tasks.detection import Detector, find_detector
from nsreport.tasks.embeddings import Pooling
from nsreport.tasks.speech import ctc_tokens
from nsreport.tasks.task import EMBEDDING, TEXT
from nsreport.wording import listed

Decode = Callable[[Leaves, Leaves], tuple[Leaves, Leaves]]


@dataclass(frozen=True)
class OutputPair:
    """One output of both models on one batch."""

    name: str
    reading: Reading
    reference: Leaf
    candidate: Leaf
    kept: Tensor | None
    """False at padded positions."""
    batch_size: int
    tokens: Tensor | None = None
    """The inputs, if this is a causal language model's scores for the token after each."""

    @property
    def sides(self) -> tuple[Leaf, Leaf]:
        return self.reference, self.candidate

    @property
    def per_sample(self) -> bool:
        values = self.reference.values
        return values.ndim > 0 and len(values) == self.batch_size

    @property
    def is_alike(self) -> bool:
        reference, candidate = self.sides
        if reference.present is None or candidate.present is None:
            return reference.present is candidate.present and reference.values.shape == candidate.values.shape
        return torch.equal(reference.present, candidate.present)


class OutputReader:
    """An output keeps the reading that it got when it was first seen."""

    def __init__(
        self, reference: object, options: MeasuringOptions, head: Sequence[MeasuredOutput] | None = None
    ) -> None:
        """At a base commit, `head` has the outputs that the options were written for."""
        self.model = task_of(reference)
        self.readings: dict[str, Reading] = {}
        self.skipped: dict[str, SkippedOutput] = {}
        self.detector: Detector | None = None
        self._options, self._head = options, head
        self.positional = read_parameters(reference).positional
        self._finder = LeafFinder()
        self._file_names: dict[str, str] | None = None

    def copy(self) -> "OutputReader":
        """For an extra batch, which must leave no trace."""
        reader = copy.copy(self)
        reader.readings, reader.skipped = dict(self.readings), dict(self.skipped)
        return reader

    def file_name(self, name: str) -> str | None:
        return (self._file_names or {}).get(name)

    def arguments(self, batch: Batch) -> dict[str, Any]:
        return padding.named_arguments(batch, self.positional)

    def tensors(self, result: Any, batch: Batch) -> dict[str, Tensor]:
        """The reference's outputs as they are compared, with their gradients."""
        with torch.enable_grad():
            found = self._finder.find(result, batch.size)
            return _values(found | self._answers(found, self.arguments(batch)))

    def pairs(
        self, expected: Any, found: Any, batch: Batch, decode: Decode = lambda *_: ({}, {})
    ) -> list[OutputPair]:
        """Of the reference's result and the candidate's. `decode` gives more outputs of each model."""
        reference, candidate = (self._finder.find(result, batch.size) for result in (expected, found))
        reference, arguments = self._without_losses(reference), self.arguments(batch)
        is_first = self._file_names is None
        if self._file_names is None:
            self._file_names = _by_position(reference, candidate, self._without_losses(candidate))
        names = {in_file: name for name, in_file in self._file_names.items()}
        candidate = {names.get(name, name): leaf for name, leaf in candidate.items()}
        reference, candidate = (
            self._answers(side, arguments) | (more | side if TEXT in more else side | more)
            for side, more in zip((reference, candidate), decode(reference, candidate), strict=True)
        )
        if is_first:
            self._check_names(reference, batch.decoding is not None)
            self.detector = self._find_detector(reference)
        for name in reference:
            if name not in self.readings and name not in self.skipped:
                self._read(name, reference, candidate, arguments, is_first)
        for name in _values(self._without_losses(candidate)):
            if name not in reference and name not in self.readings:
                self.skipped.setdefault(name, SkippedOutput(name=name, why="extra"))
        present = (name for name in self.readings if name in reference or name in candidate)
        return [self._pair(name, (reference, candidate), arguments, batch.size) for name in present]

    def _find_detector(self, leaves: Leaves) -> Detector | None:
        words = {name: word for name in _values(leaves) if (word := self._word_for(name, leaves)) != "ignore"}
        names = [name for name, word in words.items() if self.model or word in (None, "detections")]
        return find_detector(
            {name: values for name, values in _values(leaves).items() if name in names},
            [name for name, leaf in leaves.items() if isinstance(leaf, Leaf) and leaf.is_listed],
            [name for name, word in words.items() if word == "detections"],
            self.model,
        )

    def _answers(self, leaves: Leaves, arguments: Mapping[str, Any]) -> Leaves:
        """What the model's task makes of its outputs, or `--read` does of frames and of tokens' states."""
        found = _values(leaves)
        made = self.model.answers(found, arguments) if self.model else {}
        for name, values in found.items():
            word = self._word_for(name, leaves)
            if word in (TEXT, EMBEDDING) and _is_made_into(word, values):
                blank = getattr(self.model and self.model.config, "pad_token_id", None) or 0
                answer = ctc_tokens(values, blank) if word == TEXT else Pooling()(values, arguments)
                made.setdefault(word, answer)
        return {name: Leaf(values, is_tensor=values.is_floating_point()) for name, values in made.items()}

    def _pair(self, name: str, sides: Sequence[Leaves], arguments: Any, size: int) -> OutputPair:
        reference, candidate = (k if isinstance(k := side.get(name), Leaf) else ABSENT for side in sides)
        reading, values = self.readings[name], reference.values
        is_guess = reading.role == "probabilities" and reading.guessed and roles.is_one_column(values)
        is_batch_total = values.ndim == 0 and size > 1
        if is_guess and values.numel() and (is_batch_total or not roles.are_fractions(values)):
            reading = self.readings[name] = Reading(mask=reading.mask)
        kept = padding.kept_positions(reading.mask, values, arguments)
        return OutputPair(name, reading, reference, candidate, kept, size)

    def _read(self, name: str, reference: Leaves, candidate: Leaves, arguments: Any, is_first: bool) -> None:
        leaf, word = reference[name], self._word_for(name, reference)
        is_asked = bool(word or self._options.outputs)
        is_inner = not is_asked and self.model is not None and self.model.is_inner(name, reference)
        if name in (TEXT, EMBEDDING) and name in self._options.read.values() and word in (None, "ignore"):
            word = self._options.read.get(name, name)
        elif isinstance(leaf, Leaf) and _is_made_into(word, leaf.values):
            word, is_inner = "logits" if word == TEXT else None, word == EMBEDDING
        elif self.detector and name in self.detector.names and not self.detector.has_queries:
            word = word or "detections"
        if word == "ignore":
            self.skipped[name] = SkippedOutput(name=name, why="ignored")
        elif isinstance(leaf, SkippedOutput):
            self.skipped[name] = leaf
        elif isinstance(candidate.get(name), Leaf) or leaf.is_listed or not is_first:
            self.readings[name] = self._reading(name, leaf, word, arguments).replace(is_gated=not is_inner)
        elif is_inner or not leaf.is_tensor:
            self.skipped[name] = SkippedOutput(name=name, why="inner" if is_inner else "missing")
        elif not word and _is_dropped(name, reference, candidate):
            self.skipped[name] = SkippedOutput(name=name, why="dropped")
        else:
            raise ComparisonError(
                f"The candidate does not return `{name}`; it returns "
                f"{listed(list(candidate), 8) or 'nothing'}. "
                "Return the same outputs from both models, or pick those that count with --output."
            )

    def _reading(self, name: str, leaf: Leaf, word: str | None, arguments: Any) -> Reading:
        is_first_real = not leaf.is_discrete and all(each.role == "labels" for each in self.readings.values())
        declared = word or ("logits" if self._options.logits and is_first_real else None)
        reading = roles.decide_role(name, leaf, declared, self.model)
        mask = padding.choose_mask(name, leaf.values, reading, arguments, self.model, self._options.mask)
        is_found = word == "detections" and word not in self._options.read.values()
        return reading.replace(mask=mask, source="values" if is_found else reading.source)

    def _word_for(self, name: str, reference: Leaves) -> str | None:
        """What `--read` and `--output` say of an output. The most exact name wins."""
        if self._head is not None and name not in (output.name for output in self._head):
            name = self._name_at_head(name, reference)
        word = _word_in(self._options, name)
        # What the base's gate judged stays judged, until the change is accepted.
        is_held = word == "ignore" and not self._options.is_accepted and isinstance(reference.get(name), Leaf)
        return _word_in(self._options.at_base(), name) if is_held else word

    def _name_at_head(self, name: str, reference: Leaves) -> str:
        """An output that the head renamed is read as the head reads it."""
        assert self._head is not None
        at_head = {output.name: (output.name, tuple(output.shape[1:])) for output in self._head}
        own = {n: (n, tuple(values.shape[1:])) for n, values in _values(reference).items()}
        return renamed(at_head, own).get(name, name)

    def _check_names(self, reference: Leaves, has_decoding: bool) -> None:
        if not reference:
            raise ComparisonError("The reference returns nothing, so there is nothing to measure.")
        for flag, words in (("--output", self._options.outputs), ("--read", self._options.read)):
            for word in words if self._head is None else ():
                is_decoded = has_decoding and word in (TEXT, DECODED)
                if not is_decoded and not any(_covers(word, name) for name in reference):
                    raise ConfigError(
                        f"{flag} names `{word}`, and the outputs are {listed(list(reference), 8)}."
                        f"{did_you_mean(word, reference)}"
                    )

    def _without_losses(self, leaves: Leaves) -> Leaves:
        """A loss beside other outputs is made from them and from the labels, so it tells nothing more."""

        def is_loss(name: str, leaf: object) -> bool:
            is_named = name == "loss" or (self.model is not None and "loss" in name)
            is_asked = name in self._options.read or name in self._options.outputs
            return is_named and not is_asked and isinstance(leaf, Leaf) and leaf.values.numel() == 1

        losses = {n: SkippedOutput(name=n, why="loss") for n, leaf in leaves.items() if is_loss(n, leaf)}
        return leaves | losses if _values(leaves | losses) else leaves


def _word_in(options: MeasuringOptions, name: str) -> str | None:
    if options.outputs and not any(_covers(word, name) for word in options.outputs):
        return "ignore"
    words = [word for word in options.read if _covers(word, name)]
    return options.read[max(words, key=len)] if words else None


def _is_made_into(word: str | None, values: Tensor) -> bool:
    return word in (TEXT, EMBEDDING) and values.ndim == 3 and values.is_floating_point()


def _values(leaves: Leaves) -> dict[str, Tensor]:
    return {name: leaf.values for name, leaf in leaves.items() if isinstance(leaf, Leaf)}


def _is_dropped(name: str, reference: Leaves, candidate: Leaves) -> bool:
    """An export keeps only the outputs of its task. One under another name or place is not dropped."""
    kept = _values(candidate)
    return name != "logits" and not name.startswith("output") and bool(kept) and set(kept) <= set(reference)


def _by_position(reference: Leaves, candidate: Leaves, without_losses: Leaves) -> dict[str, str]:
    """An export or a script may return a tuple where the model returned a mapping."""
    if not reference.keys().isdisjoint(candidate):
        return {}

    def real(leaves: Leaves) -> list[str]:
        return [name for name, values in _values(leaves).items() if values.is_floating_point()]

    with_losses = [name for name, leaf in reference.items() if isinstance(leaf, Leaf) or leaf.why == "loss"]
    choices: list[tuple[Collection[str], Collection[str]]] = [
        (_values(reference), _values(without_losses)),
        (with_losses, _values(candidate)),
        (real(reference), real(without_losses)),
    ]
    return next((dict(zip(a, b, strict=True)) for a, b in choices if len(a) == len(b)), {})


def _covers(word: str, name: str) -> bool:
    """A name covers all that is nested in it, and `0` stands for `output.0`."""
    return f"{name}.".startswith((f"{word}.", f"output.{word}.")) or fnmatchcase(name, word)
