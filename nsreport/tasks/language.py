"""Models that score tokens."""

from torch import Tensor

from nsreport.report.schema import Role
from nsreport.report.schema.measurement import DECODED
from nsreport.tasks.task import Task

_NEXT_TOKEN = ("ForCausalLM", "LMHeadModel")
_OTHERS = (
    *("ForMaskedLM", "ForConditionalGeneration", "ForTokenClassification", "ForMultipleChoice"),
    *("EncoderDecoderModel", "MTModel"),
)


class Language(Task):
    @property
    def fits(self) -> bool:
        return self.class_name.endswith((*_NEXT_TOKEN, *_OTHERS))

    @property
    def predicts_next_token(self) -> bool:
        return self.class_name.endswith(_NEXT_TOKEN)

    @property
    def scores_each_token(self) -> bool:
        return True

    def role_of(self, name: str, values: Tensor) -> tuple[Role, int] | None:
        return ("logits", -1) if name in ("logits", DECODED) else None
