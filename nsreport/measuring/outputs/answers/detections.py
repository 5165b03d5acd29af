"""Two detectors' boxes: the confident ones that pair, and what mAP needs."""

from collections import Counter
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from nsreport.errors import ComparisonError
from nsreport.measuring.outputs.answers.rows import Paired, assign, distances, in_pairs
from nsreport.measuring.outputs.leaves import Leaf
from nsreport.measuring.outputs.reader import OutputPair
from nsreport.report.schema import Answer, AnswerSums, BatchAnswers, Example
from nsreport.report.sums import add
from nsreport.tasks.detection import Boxes, Detector

_CONFIDENT, _SAME_IOU = 0.5, 0.5
# As COCO's evaluation has them.
_IOUS, _MOST_RANKED = torch.linspace(0.5, 0.95, 10), 100
# Scores are ranked in bins of their log-odds, so that the sums stay of one size. Most boxes score next to
# nothing and hardly count, so their bins are wider.
_BINS_PER_NAT, _LOW_LOG_ODDS, _LOW_WIDTH = 16, -3, 8
_BOXES_SHOWN, _MOST_BOXES = 20, 3000


def compare_boxes(
    detector: Detector, pairs: Mapping[str, OutputPair], index: int, class_names: Mapping[int, str]
) -> tuple[dict[str, OutputPair], AnswerSums]:
    """The detector's outputs with their rows in pairs, and its answers."""
    own = {name: pairs[name] for name in detector.names}
    shapes = [leaf.values.shape for pair in own.values() for leaf in pair.sides]
    size = max(shape[0] for shape in shapes)
    if (most := max(shape[1:2].numel() for shape in shapes)) > _MOST_BOXES:
        raise ComparisonError(
            f"An image has {most:,} boxes, and the limit is {_MOST_BOXES:,}. Return them after non-maximum "
            f"suppression, or declare `--read {detector.names[0]}=values`."
        )
    sides = ({name: getattr(pair, side) for name, pair in own.items()} for side in ("reference", "candidate"))
    images = list(zip(*(_images(detector, side, size) for side in sides), strict=True))
    sums, batch = AnswerSums(kind="detections"), BatchAnswers(batch=index, total=[], wrong=[])
    for row, (reference, candidate) in enumerate(images):
        truth = _where(reference, reference.scores >= _CONFIDENT)
        image = _image_sums(truth, candidate, index, row, class_names)
        sums = add(sums, image)
        batch.total.append(image.total)
        batch.wrong.append(image.wrong)
    if detector.has_queries:
        paired = [_same_queries(own, row) for row in range(len(images))]
    else:
        paired = [_same_boxes(reference, candidate) for reference, candidate in images]
    return {name: in_pairs(pair, paired) for name, pair in own.items()}, sums.replace(batches=[batch])


def _images(detector: Detector, leaves: Mapping[str, Leaf], size: int) -> Iterator[Boxes]:
    first = next(iter(leaves.values()))
    if not all(leaf.values.numel() for leaf in leaves.values()):
        yield from [Boxes(torch.zeros(0, 4), torch.zeros(0), torch.zeros(0).long())] * size
        return
    found = detector.read({name: leaf.values.detach() for name, leaf in leaves.items()})
    for row, image in enumerate(map(Boxes, *found)):
        yield _where(image, first.own_rows(row))


def _where(boxes: Boxes, places: Tensor | slice) -> Boxes:
    return Boxes(*(each[places] for each in boxes))


def _overlaps(reference: Boxes, candidate: Boxes) -> Tensor:
    """The IoU of each two boxes, or 0 if their classes differ."""
    a, b = reference.corners[:, None].double(), candidate.corners[None].double()
    shared = (a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp_min(0).prod(-1)
    areas = sum((each[..., 2:] - each[..., :2]).clamp_min(0).prod(-1) for each in (a, b))
    overlaps = (shared / (areas - shared)).nan_to_num(0).masked_fill((a == b).all(-1), 1)
    return overlaps * (reference.classes[:, None] == candidate.classes)


def _same_boxes(reference: Boxes, candidate: Boxes) -> Paired:
    """As many pairs as can be had, and of those the closest."""
    overlaps = _overlaps(reference, candidate)
    is_same = overlaps >= _SAME_IOU
    rows, columns = assign(-(overlaps + len(overlaps)) * is_same)
    return rows[is_same[rows, columns]], columns[is_same[rows, columns]]


def _same_queries(pairs: Mapping[str, OutputPair], row: int) -> Paired:
    """The order that leaves the least relative error over the outputs."""
    sides = [(pair.reference.values[row].detach(), pair.candidate.values[row]) for pair in pairs.values()]
    costs = [
        distances(reference, candidate).square() / (reference.double().square().sum() + 1e-30)
        for reference, candidate in sides
    ]
    return assign(torch.stack(costs).sum(0))


def _image_sums(
    truth: Boxes, found: Boxes, index: int, row: int, class_names: Mapping[int, str]
) -> AnswerSums:
    def shown(boxes: Boxes, shared: Tensor) -> list[Answer]:
        rows = zip(*(each.nan_to_num(0, 0, 0).tolist() for each in boxes), strict=True)
        kept = set(shared.tolist())
        answers = [
            Answer(
                text=named(label),
                is_shared=at in kept,
                score=round(score, 3),
                box=tuple(round(x, 4) for x in box),
            )
            for at, (box, score, label) in enumerate(rows)
        ]
        return sorted(answers, key=lambda each: (each.is_shared, -(each.score or 0)))

    def named(label: int) -> str:
        return str(class_names.get(label, label))

    confident = _where(found, found.scores >= _CONFIDENT)
    reference, candidate = map(shown, (truth, confident), _same_boxes(truth, confident))
    total = len(reference) + len(candidate)
    wrong = sum(not each.is_shared for each in (*reference, *candidate))
    counts, lost = Counter(k.text for k in reference), Counter(k.text for k in reference if not k.is_shared)
    ranked: dict[str, Tensor] = {}
    for score_bin, label, tally in _ranked(truth, found):
        key = f"{score_bin}:{named(label)}"
        ranked[key] = ranked.get(key, 0) + tally
    example = Example(
        batch=index,
        index=row,
        total=total,
        wrong=wrong,
        reference=reference[:_BOXES_SHOWN],
        candidate=candidate[:_BOXES_SHOWN],
    )
    return AnswerSums(
        kind="detections",
        count=len(reference),
        total=total,
        wrong=wrong,
        classes={label: (count, lost[label], 1) for label, count in counts.items()},
        examples=[example] if wrong else [],
        ranked_boxes={key: tuple(tally.tolist()) for key, tally in ranked.items()},
    )


def _ranked(truth: Boxes, found: Boxes) -> Iterator[tuple[int, int, Tensor]]:
    """From the highest score down, each box takes the free one that it overlaps most."""
    order = found.scores.argsort(descending=True, stable=True)[: max(_MOST_RANKED, len(truth.scores))]
    found = _where(found, order[found.scores[order] > 0])
    is_free = torch.ones(len(_IOUS), len(truth.scores) + 1, dtype=torch.bool)
    odds = found.scores.double().logit(1e-7) - _LOW_LOG_ODDS
    bins = (odds.maximum(odds / _LOW_WIDTH) * _BINS_PER_NAT).floor().long().tolist()
    overlaps = torch.nn.functional.pad(_overlaps(found, truth), (0, 1))
    for score_bin, label, own in zip(bins, found.classes.tolist(), overlaps, strict=True):
        best, places = (own * is_free).max(1)
        hits = best >= _IOUS
        is_free[hits, places[hits]] = False
        yield score_bin, label, torch.cat([torch.ones(1), hits]).long()
