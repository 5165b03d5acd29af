"""The rules on what was lost since an earlier model, be it the previous one or the anchor."""

from collections.abc import Iterator
from dataclasses import dataclass

from nsreport.judging.chance import SIGNIFICANT, fisher_test, paired_test
from nsreport.judging.gates.breaches import breach
from nsreport.judging.gates.floors import KEPT_ACCURACY, independent_answers
from nsreport.judging.gates.limits import Limits, scores_of
from nsreport.judging.gates.minimums import cannot_apply, metric_loss
from nsreport.report.schema import (
    AnswerSums,
    Change,
    Drop,
    EarlierRole,
    Figure,
    Measurement,
    Output,
    Reason,
    ReasonCode,
)
from nsreport.wording import listed, name

# A class is lost when less than this part of what the earlier model had right is left. Two equally good
# models differ by more than chance in single classes, since each rounds that class's weights in its own way.
_LOST_CLASS = 1 / 3


@dataclass(frozen=True)
class Since:
    """The current model beside an earlier one."""

    role: EarlierRole
    earlier: Measurement
    current: Measurement
    change: Change
    limits: Limits
    has_metric: bool
    """A limit on a metric is applied, and replaces the rules on answers."""

    @property
    def label(self) -> str:
        return "the previous model" if self.role == "previous" else "the anchor"

    def outputs(self) -> Iterator[tuple[Output | None, Output]]:
        """Each gated output, after what it was."""
        old = {output.name: output for output in self.earlier.outputs}
        for output in self.current.gated_outputs:
            yield old.get(self.change.previous_outputs.get(output.name, "")), output

    def judged(self, code: ReasonCode, figure: Figure, remedy: str = "") -> Iterator[Reason]:
        """A drift stays from one change to the next, so one that is only near its limit does not warn."""
        if (figure.change or 0) > figure.limit:
            yield breach(code, figure, remedy, against=self.role)
        elif (
            (figure.change or 0) > figure.limit / 2
            and self.role == "previous"
            and code in ("dropped", "answers-lost")
        ):
            yield breach(code, figure, verdict="warn", against=self.role)


def drops(since: Since) -> Iterator[Reason]:
    limit, by_output = since.limits.max_drop, dict[str, list[Drop]]()
    for drop in sorted(since.change.drops, key=lambda drop: -drop.drop_db):
        by_output.setdefault(drop.output, []).append(drop)
    many_values = [o.gated_db for o in since.current.outputs if o.shape and o.gated_db is not None]
    for own in by_output.values():
        whole = next((d for d in own if d.kind in ("whole", "labels") and d.beyond_chance), None)
        part = next((d for d in own if d.kind == "part" and d.beyond_chance), None)
        if part and whole and whole.drop_db > limit / 2:
            # Beside the whole's own reason, a part is news only if it fell further, or alone fails.
            is_news = part.drop_db >= whole.drop_db + 1 or whole.drop_db <= limit < part.drop_db
            part = part if is_news else None
        for drop in filter(None, (part, whole)):
            yield from since.judged("dropped", _figure_of(drop, limit))
        for drop in own:
            # A scalar's unclear drop is no news while it is more exact than an output of many values.
            is_news = drop.kind == "labels" or (
                drop.kind == "whole" and drop.after < min(many_values, default=999)
            )
            if drop.is_unclear and drop.drop_db > limit and is_news:
                remedy = "It has too few values to put that beyond chance. Give more inputs."
                yield breach("dropped", _figure_of(drop, limit), remedy, verdict="warn", against=since.role)


def _figure_of(drop: Drop, limit: float) -> Figure:
    return Figure(
        kind="disagreement" if drop.kind == "labels" else "sqnr",
        name=drop.output,
        part=drop.part,
        value=drop.after,
        before=drop.before,
        change=drop.drop_db,
        limit=limit,
        p_value=drop.p_value,
    )


def answers(since: Since) -> Iterator[Reason]:
    if since.has_metric or since.change.is_first_quantization:
        return
    pairs = [
        (after.name, old, new, was, after.agreement)
        for before, after in since.outputs()
        if before and (old := before.sums.answers) and (new := after.sums.answers)
        # A set of rows that has lost none shows no answers.
        if (was := before.agreement if before.answers or old.kind != "detections" else 1) is not None
        and after.agreement is not None
    ]
    level, limit = SIGNIFICANT / max(len(pairs), 1), since.limits.max_answer_loss
    for output, old, new, was, now in pairs:
        p_value = paired_test(max(old.total, new.total), (old.wrong, new.wrong), (old.batches, new.batches))
        figure = Figure.fall("agreement", was, now, limit, name=output, p_value=p_value)
        found = list(since.judged("answers-lost", figure)) if p_value < level else []
        yield from found
        if not any(reason.verdict == "fail" for reason in found):
            for lost in _lost_classes(output, old, new, level, limit)[:1]:
                yield from since.judged("class-lost", lost)


def _lost_classes(output: str, old: AnswerSums, new: AnswerSums, level: float, limit: float) -> list[Figure]:
    tallies = [
        (label, independent_answers(new, min(count, was[0]), samples), was[1] / was[0], wrong / count)
        for label, (count, wrong, samples) in new.classes.items()
        if count and (was := old.classes.get(label)) and was[0]
    ]
    # A class that is too small to show any loss does not make the test harder on the others.
    tested = [tally for tally in tallies if fisher_test(tally[1], 0, tally[1]) < level]
    lost = []
    for label, count, was_wrong, is_wrong in tested:
        if 1 - is_wrong < _LOST_CLASS * (1 - was_wrong):
            p_value = fisher_test(count, round(was_wrong * count), round(is_wrong * count)) * len(tested)
            part = f"{'token' if new.kind == 'token' else 'class'} {name(label)}"
            figure = Figure.fall("agreement", 1 - was_wrong, 1 - is_wrong, limit, name=output, part=part)
            lost += [figure.replace(p_value=p_value)] if p_value < level else []
    return sorted(lost, key=lambda each: each.p_value or 0)


def accuracy(since: Since) -> Iterator[Reason]:
    """Each commit on its own, so it also sees a change of the float model or of the preprocessing."""
    old, new = since.earlier.accuracy, since.current.accuracy
    if since.has_metric or not (old and new and old.labelled and new.labelled):
        return
    was, now = old.candidate, new.candidate
    limit = max(since.limits.max_answer_loss, (1 - KEPT_ACCURACY) * was * since.change.is_first_quantization)
    wrong = round((1 - was) * new.labelled), new.labelled - new.candidate_correct
    if (p_value := paired_test(new.labelled, wrong, (old.batches, new.batches))) >= SIGNIFICANT:
        return
    figure = Figure.fall("accuracy", was, now, limit, p_value=p_value)
    if old.reference - new.reference > (was - now) / 2 > 0:
        remedy = (
            f"The reference's fell too, from {old.reference:.1%} to {new.reference:.1%}: "
            "look at the float model and the preprocessing."
        )
        yield from since.judged("reference-changed", figure, remedy)
    else:
        yield from since.judged("answers-lost", figure)


def metrics(since: Since) -> Iterator[Reason]:
    earlier, limits = {score.name: score for score in scores_of(since.earlier)}, since.limits
    for score in scores_of(since.current):
        before = earlier.get(score.name)
        if limits.max_metric_drop is not None and before is None:
            text = f"--max-metric-drop was not applied: {since.label} has no {name(score.name)}."
            yield Reason.of("no-previous", "warn", text)
        elif limits.max_metric_drop is not None and before:
            yield from since.judged("metric", *metric_loss(score, before.candidate, limits.max_metric_drop))
        # A change that ruins the reference too must not take the limit down with it.
        if (
            before
            and limits.max_metric_loss is not None
            and score.loss_from(score.reference) <= limits.max_metric_loss
        ):
            figure, _ = metric_loss(score, before.reference, limits.max_metric_loss)
            remedy = "The reference's is worse too: look at the float model and the preprocessing."
            yield from since.judged("reference-changed", figure, remedy)


def size(since: Since) -> Iterator[Reason]:
    limit = since.limits.max_growth
    before, after = (each.coverage.weight_bytes for each in (since.earlier, since.current))
    if limit is not None and not after:
        yield cannot_apply("--max-growth", "the size of the candidate's weights is not known", "Remove it.")
    elif limit is not None and not before:
        why = f"the size of {since.label}'s weights is not known"
        yield Reason.of("no-previous", "warn", f"--max-growth was not applied: {why}.")
    elif limit is not None:
        growth = 100 * (after - before) / before
        yield from since.judged(
            "grew", Figure(kind="size", value=after, before=before, change=growth, limit=limit)
        )


def less_quantized(since: Since) -> Iterator[Reason]:
    both = since.earlier, since.current
    for field in ("quantized_weights", "narrow_weights") if all(each.layers for each in both) else ():
        before, after = (getattr(each.coverage, field) / max(each.coverage.weights, 1) for each in both)
        if after < before / 2:
            yield from since.judged("less-quantized", Figure.fall("quantized", before, after, before / 2))
            return


def swapped_names(since: Since) -> Iterator[Reason]:
    """The figures are as they were, and every consumer that reads by name gets the wrong output."""
    names = {
        after.file_name or after.name: before.file_name or before.name
        for before, after in since.outputs()
        if before and bool(before.file_name) == bool(after.file_name)
    }
    moved = {now: was for now, was in names.items() if now != was}
    while strays := moved.keys() - moved.values():
        moved = {now: was for now, was in moved.items() if now not in strays}
    if moved:
        text = f"The outputs {listed(list(moved))} have swapped their names since {since.label}."
        yield Reason.of("outputs-changed", "fail", text, "Give each the name that it had.")


RULES = (accuracy, answers, metrics, drops, size, less_quantized, swapped_names)
