"""The outputs' sums over all batches."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from nsreport.config.options import MeasuringOptions
from nsreport.errors import ComparisonError
from nsreport.inputs.batch import Batch
from nsreport.measuring.outputs.answers import accuracy
from nsreport.measuring.outputs.answers.meter import AnswerMeter
from nsreport.measuring.outputs.leaves import Leaves
from nsreport.measuring.outputs.reader import OutputPair, OutputReader
from nsreport.measuring.outputs.slices import Layout
from nsreport.measuring.outputs.tokens.decoding import decoded_outputs
from nsreport.measuring.outputs.tokens.next_token import find_next_token, tokens_for
from nsreport.measuring.outputs.tokens.token_text import TokenText
from nsreport.measuring.outputs.values import CLASS_ROLES, value_sums
from nsreport.report.schema import MeasuredAccuracy, MeasuredOutput, OutputSums, Sums
from nsreport.report.schema.measurement import DECODED
from nsreport.report.sums import add, add_optional
from nsreport.runtimes.interface import Runner
from nsreport.tasks.task import ANSWER_POSITIONS

_LONGEST_NAME = 200
_DECODED = (
    f"`{DECODED}` are decoded through the candidate's own cache. "
    "The layers' figures are from one pass, which "
    "does not read it back, so error that `logits` lacks is the cache's."
)
_UNFIT_LABELS = "The labels are not one class for each prediction of an output, so there is no accuracy."


class OutputMeter:
    def __init__(
        self,
        reference: Runner,
        results: tuple[Any, Any],
        batches: Sequence[Batch],
        options: MeasuringOptions,
        head: Sequence[MeasuredOutput] | None = None,
        decoder: Runner | None = None,
    ) -> None:
        """Decides all that it can on the first batch of all, so that every shard decides alike.

        `decoder` is the candidate, for batches that ask to be gone over one token at a time.
        """
        first = batches[0]
        self.reader = OutputReader(reference.model, options, head)
        # A base commit may lack the tokenizer.
        self.token_text = TokenText(options, reference.model, is_needed=head is None)
        self.samples = self.batches = 0
        self.has_unfit_labels = False
        self.randomness_db: dict[str, float] = {}
        self.sample_names: dict[str, str] = {}
        self._has_metric = bool(options.metric)
        self._sums: defaultdict[str, OutputSums] = defaultdict(OutputSums)
        self._answers = AnswerMeter(self.reader, self.token_text, batches)
        self._decoder, self._reference = decoder, reference.model
        self._first_decoded: tuple[Leaves, Leaves] | None = None
        self.notes = self._answers.notes
        self._label_values = cache(lambda: accuracy.label_values(batch.labels for batch in batches))
        self._shapes: dict[str, list[int]] = {}
        # By the threshold of a single column, whose role may be corrected by a later batch.
        self._accuracies: dict[float, MeasuredAccuracy | None] = {}
        pairs = self._pairs(results, first, 0)
        self._refuse_other_shapes(pairs)
        self.next_token = find_next_token(
            pairs, first, self.reader, reference.model, lambda batch: reference.run_plain(batch, 0)
        )
        self._scored = self._choose_scored(pairs, first)
        # In the blame, outputs count by relative error, so that the largest does not drown the rest.
        signals = {
            p.name: self._answers.own_sums(p, 0).gated.signal
            for p in pairs
            if len(pairs) > 1 or options.shard
        }
        blamed = [
            p.name
            for p in pairs
            if p.reading.role != "labels" and p.reading.is_gated and p.reference.is_tensor and p.is_alike
        ]
        self.weights = {name: 1 / (signals[name] or 1) if len(blamed) > 1 else 1.0 for name in blamed}

    def add(self, results: tuple[Any, Any], batch: Batch, index: int) -> list[tuple[OutputPair, OutputSums]]:
        self.samples += batch.size
        self.batches += 1
        self.sample_names |= {f"{index}:{i}": name[:_LONGEST_NAME] for i, name in enumerate(batch.names)}
        pairs = self._pairs(results, batch, index)
        for at, pair in enumerate(pairs):
            if pair.name == self.next_token:
                pairs[at] = replace(pair, tokens=tokens_for(pair, self.reader.arguments(batch), batch))
        summed = self._answers.sums(pairs, batch, index)
        for pair, sums in summed:
            self._sums[pair.name] = add(self._sums[pair.name], sums)
        for pair in pairs:
            for threshold in {pair.reading.threshold, 0} if pair.name in self._scored else ():
                reading = pair.reading.replace(threshold=threshold)
                found = self._accuracy(replace(pair, reading=reading), batch, index)
                if found is None and batch.labels is not None:
                    self.notes[_UNFIT_LABELS], self.has_unfit_labels = None, True
                self._accuracies[threshold] = add_optional(self._accuracies.get(threshold), found)
        if batch.labels is not None and not self._scored and not self._has_metric:
            self.notes[_UNFIT_LABELS] = None
        # The layers' errors add up to the candidate's rows in the order that they have.
        return [
            (p, self._answers.own_sums(p, index) if p.name in self.weights and paired is not p else sums)
            for p, (paired, sums) in zip(pairs, summed, strict=True)
        ]

    def summed(
        self, results: tuple[Any, Any], batch: Batch, index: int
    ) -> list[tuple[OutputPair, OutputSums]]:
        """Of the blamed outputs, on a batch that has been added already."""
        pairs = self.reader.pairs(*results, batch)
        return [(p, value_sums(p, index, Layout())) for p in pairs if p.name in self.weights]

    def peek(self, results: tuple[Any, Any], batch: Batch) -> Sums:
        """The first blamed output's gated sums on an extra batch, which leaves no trace."""
        pairs = [pair for pair in self.reader.copy().pairs(*results, batch) if pair.name in self.weights]
        return value_sums(pairs[0], 0, Layout()).gated if pairs else Sums()

    def outputs(self) -> list[MeasuredOutput]:
        return [
            MeasuredOutput(
                name=name,
                reading=reading,
                shape=self._shapes.get(name, []),
                in_blame=name in self.weights,
                file_name=self.reader.file_name(name),
                randomness_db=self.randomness_db.get(name),
                sums=self._finished_sums(name),
            )
            for name, reading in self.reader.readings.items()
        ]

    @property
    def accuracy(self) -> MeasuredAccuracy | None:
        if not self._scored or self.has_unfit_labels:
            return None
        found = self._accuracies.get(self.reader.readings[self._scored[0]].threshold)
        return found and found.replace(output=", ".join(self._scored))

    def _pairs(self, results: tuple[Any, Any], batch: Batch, index: int) -> list[OutputPair]:
        def decode(*sides: Leaves) -> tuple[Leaves, Leaves]:
            if not (self._decoder and batch.decoding):
                return {}, {}
            known, arguments = None if index else self._first_decoded, self.reader.arguments(batch)
            found = known or decoded_outputs(self._decoder, self._reference, batch, index, arguments, *sides)
            if DECODED in found[1] and self._decoder.has_own_cache:
                self.notes[_DECODED] = None
            self._first_decoded = None if index or known else found
            return found

        pairs = self.reader.pairs(*results, batch, decode)
        self._shapes = {pair.name: list(pair.reference.values.shape) for pair in pairs} | self._shapes
        return pairs

    def _finished_sums(self, name: str) -> OutputSums:
        sums = self._sums[name]
        tokens = sums.tokens and self.token_text.spelt_out(sums.tokens)
        return sums.replace(tokens=tokens)

    def _accuracy(self, pair: OutputPair, batch: Batch, index: int) -> MeasuredAccuracy | None:
        if pair.reading.role in ("text", "detections", "embedding"):
            return self._answers.word_accuracy(pair, batch, index) if pair.reading.role == "text" else None
        arguments = self.reader.arguments(batch)
        labels = accuracy.labels_for(pair.name, batch.labels, arguments)
        shifted = accuracy.are_next_tokens(labels, arguments, self.reader.model)
        return accuracy.accuracy_of(pair, labels, index, shifted, self._label_values)

    def _choose_scored(self, pairs: Sequence[OutputPair], batch: Batch) -> list[str]:
        """Of the outputs that the labels fit: class scores first, then the one that is most often right."""
        fits = [(pair, found) for pair in pairs if (found := self._accuracy(pair, batch, 0))]
        if answers := [pair.name for pair, _ in fits if pair.name in ANSWER_POSITIONS]:
            return answers
        ranks = {p.name: (p.reading.role in CLASS_ROLES, found.reference_correct) for p, found in fits}
        return [max(ranks, key=ranks.__getitem__)] if ranks else []

    def _refuse_other_shapes(self, pairs: Sequence[OutputPair]) -> None:
        """The number of boxes may vary. Another width is another model, unless a metric knows better."""
        for pair in pairs if not self._has_metric else ():
            reference, candidate = (leaf.values.shape for leaf in pair.sides)
            may_vary = pair.reading.role in ("labels", "text", "detections") or pair.reference.is_listed
            if not may_vary and reference[1:] != candidate[1:]:
                raise ComparisonError(
                    f"The two models' `{pair.name}` have different shapes, "
                    f"{list(reference)} and {list(candidate)}. "
                    "Give two versions of one model, pick other outputs with --output, or gate by --metric."
                )
