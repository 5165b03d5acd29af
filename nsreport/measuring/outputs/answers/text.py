"""Texts, compared word by word, or by character in a script without spaces."""

import operator
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from nsreport.config.importing import import_extra
from nsreport.errors import ComparisonError
from nsreport.report.schema import MOST_EXAMPLES, Answer, AnswerSums, BatchAnswers, Example, MeasuredAccuracy
from nsreport.wording import clip

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese.
_UNSPACED = (
    "\u0e00-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uf900-\ufaff\uff01-\uff9f\U00020000-\U0003134f"
)
_WORD = re.compile(rf"\s*(?:[{_UNSPACED}]|[^\s{_UNSPACED}]+)")
# A class's name has fewer.
_WORDS_OF_A_TEXT = 4
_WORDS_SHOWN, _LONGEST_LABEL = 200, 1000


def are_texts(strings: Sequence[str]) -> bool:
    return sum(len(_words(each)) for each in strings) > _WORDS_OF_A_TEXT * len(strings)


def text_sums(
    index: int, reference: Sequence[str], candidate: Sequence[str], labels: Sequence[str] | None
) -> AnswerSums:
    """A text for each sample. An empty label is none."""
    expected, found = ([*map(_words, texts)] for texts in (reference, candidate))
    totals, wrong = [*map(len, expected)], [*map(_distance, expected, found)]
    worst = sorted(range(len(wrong)), key=lambda row: (-wrong[row], totals[row]))[:MOST_EXAMPLES]
    examples = [
        Example(
            batch=index,
            index=row,
            total=totals[row],
            wrong=wrong[row],
            label=clip(labels[row], _LONGEST_LABEL) or None if labels else None,
            **_runs(reference[row], candidate[row]),
        )
        for row in worst
        if wrong[row]
    ]
    spoken, before, after = _against_labels(reference, candidate, labels) if labels else ([], [], [])
    return AnswerSums(
        kind="text",
        count=sum(totals),
        total=sum(totals),
        wrong=sum(wrong),
        batches=[BatchAnswers(batch=index, total=totals, wrong=wrong)],
        examples=examples,
        labelled=sum(spoken),
        reference_errors=sum(before),
        candidate_errors=sum(after),
    )


def word_accuracy(
    index: int, reference: Sequence[str], candidate: Sequence[str], labels: Sequence[str]
) -> MeasuredAccuracy:
    """No sample counts for more errors than it has words."""
    spoken, *errors = _against_labels(reference, candidate, labels)
    before, after = ([*map(min, each, spoken)] for each in errors)
    changes = [*map(operator.sub, after, before)]
    return MeasuredAccuracy(
        labelled=sum(spoken),
        reference_correct=sum(spoken) - sum(before),
        candidate_correct=sum(spoken) - sum(after),
        flipped=sum(map(abs, changes)),
        right_to_wrong=sum(change for change in changes if change > 0),
        wrong_to_right=-sum(change for change in changes if change < 0),
        batches=[BatchAnswers(batch=index, total=spoken, wrong=after)],
    )


def _against_labels(
    reference: Sequence[str], candidate: Sequence[str], labels: Sequence[str]
) -> list[list[int]]:
    """For each sample, the label's words, the reference's errors and the candidate's."""
    truths = [_spoken(label) for label in labels]
    errors = (
        [_distance(truth, _spoken(text)) if truth else 0 for truth, text in zip(truths, texts, strict=True)]
        for texts in (reference, candidate)
    )
    return [[len(truth) for truth in truths], *errors]


def _words(text: str) -> list[str]:
    return [word.strip() for word in _WORD.findall(text)]


def _spoken(text: str) -> list[str]:
    """Transcripts are written with and without capitals and punctuation."""
    plain = re.sub("['\u2019]", "", unicodedata.normalize("NFKC", text).casefold())
    return _words("".join(" " if unicodedata.category(each)[0] == "P" else each for each in plain))


def _levenshtein() -> Any:
    return import_extra("rapidfuzz.distance", ComparisonError, "speech").Levenshtein


def _distance(left: list[str], right: list[str]) -> int:
    return int(_levenshtein().distance(left, right))


def _runs(reference: str, candidate: str) -> dict[str, Any]:
    """Each text in runs of words that are shared or not, from shortly before the first that differs."""
    sides = {"reference": _WORD.findall(reference), "candidate": _WORD.findall(candidate)}
    steps = _levenshtein().opcodes(_words(reference), _words(candidate)).as_list()
    first = max(steps[0][2] - _WORDS_SHOWN // 2, 0) if steps[0][0] == "equal" else 0
    return {
        side: [
            Answer(text=clip(text, _LONGEST_LABEL), is_shared=step[0] == "equal")
            for step in steps
            if (text := "".join(words[max(step[at], first) : min(step[at + 1], first + _WORDS_SHOWN)]))
        ]
        for at, (side, words) in zip((1, 3), sides.items(), strict=True)
    }
