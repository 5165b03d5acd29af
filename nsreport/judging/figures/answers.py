"""How many of an output's answers agree with the reference's, and how many a constant answer would get."""

from itertools import accumulate

from nsreport.report.schema import Answers, AnswerSums


def judge_answers(sums: AnswerSums) -> Answers:
    agreement = round(max(1 - sums.wrong / sums.total, 0), 6) if sums.total else None
    return Answers(
        kind=sums.kind, count=sums.count, agreement=agreement, constant_agreement=round(_constant(sums), 6)
    )


def _constant(sums: AnswerSums) -> float:
    counts = sorted((count for count, _, _ in sums.classes.values()), reverse=True)
    if not counts or not sums.count:
        return 0
    if sums.kind != "decisions":
        return counts[0] / sums.count
    # The F1 of always saying yes to the commonest few.
    return max(2 * hits / (sums.count + few * sums.rows) for few, hits in enumerate(accumulate(counts), 1))
