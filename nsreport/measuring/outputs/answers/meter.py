"""The sums of one batch's outputs, each by its role."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from nsreport.inputs.batch import Batch
from nsreport.inputs.cutting import is_text
from nsreport.measuring.outputs.answers import neighbours, rows, text
from nsreport.measuring.outputs.answers.detections import compare_boxes
from nsreport.measuring.outputs.answers.labels import label_sums
from nsreport.measuring.outputs.leaves import Leaf
from nsreport.measuring.outputs.reader import OutputPair, OutputReader
from nsreport.measuring.outputs.slices import Layout
from nsreport.measuring.outputs.tokens.token_text import TokenText
from nsreport.measuring.outputs.values import value_sums
from nsreport.report.schema import AnswerSums, MeasuredAccuracy, OutputSums

_NO_TOKENIZER = "With no tokenizer at hand, each token counts as a word. Give one with `--tokenizer`."


class AnswerMeter:
    def __init__(self, reader: OutputReader, token_text: TokenText, batches: Sequence[Batch]) -> None:
        self.notes: dict[str, None] = {}
        self._reader, self._token_text, self._batches = reader, token_text, batches
        self._layouts: defaultdict[str, Layout] = defaultdict(Layout)

    def sums(
        self, pairs: Sequence[OutputPair], batch: Batch, index: int
    ) -> list[tuple[OutputPair, OutputSums]]:
        """Where rows are paired, so are those of the pair that is given back."""
        by_name, answers = {pair.name: pair for pair in pairs}, dict[str, AnswerSums | None]()
        if (detector := self._reader.detector) and by_name.keys() >= set(detector.names):
            task = self._reader.model
            names = task and getattr(task.config, "id2label", None)
            paired, answers[detector.names[0]] = compare_boxes(detector, by_name, index, names or {})
            by_name |= paired
        for name, pair in by_name.items():
            if pair.reading.role == "text":
                answers[name] = text.text_sums(index, *self._texts(pair), self._transcripts(pair, batch))
            elif pair.reading.role == "embedding":
                answers[name] = neighbours.vector_sums(pair, index, self._searched)
            elif pair.reading.role == "values" and pair.tokens is None:
                by_name[name], answers[name] = rows.as_set(pair, index, batch)
        summed = {name: self.own_sums(pair, index) for name, pair in by_name.items()}
        summed |= {name: summed[name].replace(answers=each) for name, each in answers.items() if each}
        return list(zip(by_name.values(), summed.values(), strict=True))

    def own_sums(self, pair: OutputPair, index: int) -> OutputSums:
        """Of the values as they stand."""
        role = pair.reading.role
        if role == "text" or (role == "detections" and pair.reference.is_discrete):
            return OutputSums()
        if role == "labels":
            return label_sums(pair, index)
        return value_sums(pair, index, self._layouts[pair.name])

    def word_accuracy(self, pair: OutputPair, batch: Batch, index: int) -> MeasuredAccuracy | None:
        labels = self._transcripts(pair, batch)
        return text.word_accuracy(index, *self._texts(pair), labels) if labels else None

    @cached_property
    def _searched(self) -> int:
        count, most = neighbours.searched_batches(self._batches), neighbours.MOST_SAMPLES
        if count < len(self._batches) or self._batches[0].size > most:
            self.notes[f"Neighbours are sought among the first {most:,} samples at most."] = None
        return count

    def _transcripts(self, pair: OutputPair, batch: Batch) -> list[str] | None:
        is_spelt = bool(pair.reference.texts) or self._token_text.can_spell
        is_each = is_text(batch.labels) and len(batch.labels) == pair.batch_size
        return list(batch.labels) if is_each and is_spelt else None

    def _texts(self, pair: OutputPair) -> tuple[list[str], list[str]]:
        """One for each sample. A text that a model lacks is empty, and any that are left join the last."""
        last, sides = pair.batch_size - 1, map(self._texts_in, pair.sides)
        reference, candidate = ([*(each + [""] * last)[:last], " ".join(each[last:])] for each in sides)
        return reference, candidate

    def _texts_in(self, leaf: Leaf) -> list[str]:
        leaf = replace(leaf, values=leaf.values[None]) if leaf.values.ndim < 2 - bool(leaf.texts) else leaf
        values = leaf.values if leaf.present is None else leaf.values.masked_fill(~leaf.present, -1)
        samples = [[int(k) for k in row if k >= 0] for row in values.unsqueeze(-1).flatten(1).tolist()]
        if leaf.texts:
            return [" ".join(leaf.texts[key] for key in row) for row in samples]
        if not self._token_text.can_spell:
            self.notes[_NO_TOKENIZER] = None
        return [self._token_text.transcript(row) for row in samples]
