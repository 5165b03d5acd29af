"""Models that give a class to each sample or pixel."""

from torch import Tensor

from nsreport.report.schema import Role
from nsreport.tasks.task import Task

_SEGMENTER = "ForSemanticSegmentation"
_CLASSIFIERS = tuple(f"For{what}Classification" for what in ("Sequence", "Image", "Audio", "Video"))
_PROBLEMS: dict[str | None, Role] = {"regression": "values", "multi_label_classification": "multilabel"}


class Classes(Task):
    class_endings = (_SEGMENTER, *_CLASSIFIERS)

    def role_of(self, name: str, values: Tensor) -> tuple[Role, int] | None:
        if name != "logits":
            return None
        if self.class_name.endswith(_SEGMENTER):
            return "logits", 1
        return _PROBLEMS.get(getattr(self.config, "problem_type", None), "logits"), -1
