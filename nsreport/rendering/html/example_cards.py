"""The worst examples, as the page draws them."""

from dataclasses import dataclass

from nsreport.rendering.sections.section import Section
from nsreport.rendering.view import RunView
from nsreport.report.schema import AnswerSums


@dataclass(frozen=True)
class ExampleCard:
    section: Section
    """It has a row for each example."""
    sums: AnswerSums
    width: float
    height: float
    """A report holds no images, so the frame is the least that holds all boxes, and at least 1 by 1."""


def example_cards(view: RunView) -> list[ExampleCard]:
    assert view.run.current
    answers = (output.sums.answers for output in view.run.current.gated_outputs)
    cards = []
    for section, sums in zip(
        view.examples, (each for each in answers if each and each.examples), strict=True
    ):
        boxes = [k.box for each in sums.examples for k in each.reference + each.candidate if k.box]
        cards.append(ExampleCard(section, sums, *(max([1, *(box[at] for box in boxes)]) for at in (2, 3))))
    return cards
