"""How many of an output's answers agree with the reference's, and how many a constant answer would get."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np

from nsreport.judging.figures.neighbours import NEAREST
from nsreport.report.schema import Answers, AnswerSums, MeasuredOutput, Score


def judge_answers(sums: AnswerSums) -> Answers:
    agreement = round(max(1 - sums.wrong / sums.total, 0), 6) if sums.total else 0 if sums.wrong else None
    return Answers(
        kind=sums.kind, count=sums.count, agreement=agreement, constant_agreement=round(_constant(sums), 6)
    )


def _constant(sums: AnswerSums) -> float:
    if sums.kind in ("text", "detections", "neighbours"):
        return NEAREST / (sums.rows - 1) if sums.rows else 0
    counts = sorted((count for count, _, _ in sums.classes.values()), reverse=True)
    if not counts or not sums.count:
        return 0
    if sums.kind != "decisions":
        return counts[0] / sums.count
    # The F1 of always saying yes to the commonest few.
    return max(2 * hits / (sums.count + few * sums.rows) for few, hits in enumerate(accumulate(counts), 1))


def task_scores(outputs: Sequence[MeasuredOutput]) -> Iterator[Score]:
    """WER against the inputs' transcripts, and mAP against the reference's confident boxes."""
    for sums in filter(None, (output.sums.answers for output in outputs if output.reading.is_gated)):
        if sums.labelled:
            reference, candidate = (
                round(k / sums.labelled, 6) for k in (sums.reference_errors, sums.candidate_errors)
            )
            yield Score(
                name="WER", reference=reference, candidate=candidate, higher_is_better=False, is_of_task=True
            )
        elif sums.kind == "detections" and sums.classes:
            yield Score(name="mAP", reference=1, candidate=_mean_average_precision(sums), is_of_task=True)


def _mean_average_precision(sums: AnswerSums) -> float:
    """As COCO's: over the classes, ten IoUs and 101 recalls."""
    by_class = defaultdict(list)
    for key, tally in sums.ranked_boxes.items():
        score_bin, _, label = key.partition(":")
        by_class[label].append((-int(score_bin), *tally))
    total = 0.0
    for label in sums.classes.keys() & by_class.keys():
        _, boxes, *hits = np.array(sorted(by_class[label])).cumsum(0).T
        for found in hits:
            best = np.append(np.maximum.accumulate((found / boxes)[::-1])[::-1], 0)
            total += best[
                np.searchsorted(found / sums.classes[label][0], np.linspace(0, 1, 101))
            ].mean() / len(hits)
    return round(float(total) / len(sums.classes), 6)
