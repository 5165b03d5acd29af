"""Models that write down a sound or an image: by generating, or by a class for each frame (CTC)."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from nsreport.report.schema import Role
from nsreport.tasks.task import TEXT, Task

NO_TOKEN = -1
_INPUTS = ("input_features", "input_values", "inputs", "pixel_values", "flattened_patches")


class Speech(Task):
    class_endings = ("ForCTC",)
    transcribes = True
    batch_size = 1  # a clip is long enough to fill the CPU, and a drop is explained on whole batches

    def fits(self) -> bool:
        reads_no_text = self.is_encoder_decoder and self.model.main_input_name in _INPUTS
        return (reads_no_text and self.model.can_generate()) or super().fits()

    def role_of(self, name: str, values: Tensor) -> tuple[Role, int] | None:
        return ("logits", -1) if name == "logits" else ("text", -1) if name == TEXT else None

    def answers(self, outputs: Mapping[str, Tensor], arguments: Mapping[str, Any]) -> dict[str, Tensor]:
        if self.is_encoder_decoder or "logits" not in outputs:
            return {}
        return {TEXT: ctc_tokens(outputs["logits"], self.config.pad_token_id or 0)}


def ctc_tokens(logits: Tensor, blank: int) -> Tensor:
    """Each frame's likeliest class, with NO_TOKEN for a blank and for a repeat."""
    frames = logits.argmax(-1)
    is_repeat = frames == frames.roll(1, -1)
    is_repeat[..., :1] = False
    return frames.masked_fill(is_repeat | (frames == blank), NO_TOKEN)
