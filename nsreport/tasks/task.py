"""What a task may say. This one is for a model whose class says nothing more."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from nsreport.report.schema import Role

ANSWER_POSITIONS = {"start_logits": "start_positions", "end_logits": "end_positions"}
# The outputs that are made from the model's own.
TEXT, EMBEDDING = "text", "embedding"


@dataclass(frozen=True)
class Task:
    class_name: str
    model: Any

    @property
    def fits(self) -> bool:
        return True

    @property
    def config(self) -> Any:
        return getattr(self.model, "config", None)

    @property
    def is_encoder_decoder(self) -> bool:
        return bool(getattr(self.config, "is_encoder_decoder", False))

    @property
    def predicts_next_token(self) -> bool:
        return False

    @property
    def scores_each_token(self) -> bool:
        """Then a long text is cut into samples, and all of them are scored."""
        return False

    @property
    def cannot_predict_next_token(self) -> bool:
        return self.is_encoder_decoder or self.class_name.endswith(("ForMaskedLM", "ForTokenClassification"))

    @property
    def transcribes(self) -> bool:
        """Its answers are text, for inputs that are not."""
        return False

    @property
    def batch_size(self) -> int | None:
        """For a folder of samples, where the usual number would take too much memory."""
        return None

    @property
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
