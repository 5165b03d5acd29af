"""Models that score tokens."""

from torch import Tensor

from nsreport.report.schema import Role
from nsreport.report.schema.measurement import DECODED
from nsreport.tasks.task import NEXT_TOKEN_CLASSES, SAME_TOKEN_CLASSES, Task

_OTHERS = ("ForConditionalGeneration", "ForMultipleChoice", "EncoderDecoderModel", "MTModel")


class Language(Task):
    class_endings = (*NEXT_TOKEN_CLASSES, *SAME_TOKEN_CLASSES, *_OTHERS)
    scores_each_token = True

    def role_of(self, name: str, values: Tensor) -> tuple[Role, int] | None:
        return ("logits", -1) if name in ("logits", DECODED) else None
