"""What a transformers model's class and configuration say about its outputs."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from nsreport.report.schema import Role

_NEXT_TOKEN = ("ForCausalLM", "LMHeadModel")
_CLASSES_LAST = (
    *_NEXT_TOKEN,
    *("ForMaskedLM", "ForConditionalGeneration", "ForTokenClassification", "ForCTC", "ForMultipleChoice"),
    *("EncoderDecoderModel", "MTModel"),
)
_CLASSIFIERS = tuple(f"For{what}Classification" for what in ("Sequence", "Image", "Audio", "Video"))
ANSWER_POSITIONS = {"start_logits": "start_positions", "end_logits": "end_positions"}


@dataclass(frozen=True)
class Pretrained:
    class_name: str
    config: Any

    @property
    def is_encoder_decoder(self) -> bool:
        return bool(getattr(self.config, "is_encoder_decoder", False))

    @property
    def predicts_next_token(self) -> bool:
        return self.class_name.endswith(_NEXT_TOKEN)

    @property
    def cannot_predict_next_token(self) -> bool:
        return self.is_encoder_decoder or self.class_name.endswith(("ForMaskedLM", "ForTokenClassification"))

    def is_inner(self, name: str, outputs: Collection[str]) -> bool:
        """Whether an output only shows how the model came to answers that it returns too."""
        has_answers = any(each == "logits" or each in ANSWER_POSITIONS for each in outputs)
        return has_answers and ("hidden_state" in name or "attentions" in name)

    def role_of(self, name: str, values: Tensor) -> tuple[Role, int] | None:
        """The role and the class axis."""
        if name in ANSWER_POSITIONS:
            return "logits", -1
        if name != "logits":
            return None
        if self.class_name.endswith(_CLASSES_LAST):
            return "logits", -1
        if self.class_name.endswith("ForSemanticSegmentation"):
            return "logits", 1
        if self.class_name.endswith("ForObjectDetection"):
            # Only a softmax needs a class for "no object".
            has_background = values.shape[-1] == getattr(self.config, "num_labels", 0) + 1
            return "logits" if has_background else "multilabel", -1
        if not self.class_name.endswith(_CLASSIFIERS):
            return None
        roles: dict[str, Role] = {"regression": "values", "multi_label_classification": "multilabel"}
        return roles.get(getattr(self.config, "problem_type", None) or "", "logits"), -1


def pretrained_of(model: object) -> Pretrained | None:
    """None unless transformers' own `forward` makes the outputs."""
    model = getattr(model, "__self__", model)
    model = getattr(model, "_orig_mod", model)
    if not any(cls.__name__ == "PreTrainedModel" for cls in type(model).__mro__):
        return None
    owner = next(cls for cls in type(model).__mro__ if "forward" in vars(cls))
    is_theirs = owner.__module__.startswith(("transformers.", "transformers_modules."))
    return Pretrained(owner.__name__, getattr(model, "config", None)) if is_theirs else None
