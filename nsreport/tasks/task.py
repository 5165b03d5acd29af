"""What a task may say. This one is for a model whose class says nothing more."""

from collections.abc import Collection, Mapping
from typing import Any

from torch import Tensor

from nsreport.report.schema import Role

ANSWER_POSITIONS = {"start_logits": "start_positions", "end_logits": "end_positions"}
# The outputs that are made from the model's own.
TEXT, EMBEDDING = "text", "embedding"
NEXT_TOKEN_CLASSES = ("ForCausalLM", "LMHeadModel")
SAME_TOKEN_CLASSES = ("ForMaskedLM", "ForTokenClassification")


class Task:
    class_endings: tuple[str, ...] = ()
    """Of the names of the classes that have this task."""
    scores_each_token = False
    """Then a long text is cut into samples, and all of them are scored."""
    transcribes = False
    """Its answers are text, for inputs that are not."""
    batch_size: int | None = None
    """For a folder of samples, where the usual number would take too much memory."""

    def __init__(self, class_name: str, model: Any) -> None:
        self.class_name, self.model = class_name, model
        self.config: Any = getattr(model, "config", None)
        self.is_encoder_decoder = bool(getattr(self.config, "is_encoder_decoder", False))
        self.predicts_next_token = self.scores_each_token and class_name.endswith(NEXT_TOKEN_CLASSES)
        self.cannot_predict_next_token = self.is_encoder_decoder or class_name.endswith(SAME_TOKEN_CLASSES)

    def fits(self) -> bool:
        return self.class_name.endswith(self.class_endings)

    def longest_text(self) -> int | None:
        """In tokens."""
        return getattr(self.config, "max_position_embeddings", None)

    def role_of(self, name: str, values: Tensor) -> tuple[Role, int] | None:
        """The role and the class axis."""
        if name in ("image_embeds", "text_embeds") and values.ndim == 2:
            return "embedding", -1
        return ("logits", -1) if name in ANSWER_POSITIONS else None

    def answers(self, outputs: Mapping[str, Tensor], arguments: Mapping[str, Any]) -> dict[str, Tensor]:
        """What users make of the outputs before they ship them, as more outputs."""
        return {}

    def is_inner(self, name: str, outputs: Collection[str]) -> bool:
        """Whether an output only shows how the model came to answers that it returns too."""
        has_answers = any(each == "logits" or each in ANSWER_POSITIONS for each in outputs)
        return has_answers and ("hidden_state" in name or "attentions" in name)
