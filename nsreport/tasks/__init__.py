"""What a transformers model's class says of its outputs and inputs. Nothing else asks which task it is."""

from nsreport.tasks.classes import Classes
from nsreport.tasks.detection import Detection
from nsreport.tasks.embeddings import Embeddings
from nsreport.tasks.language import Language
from nsreport.tasks.speech import Speech
from nsreport.tasks.task import Task

_TASKS = (Embeddings, Detection, Speech, Language, Classes)


def task_of(model: object) -> Task | None:
    """None unless transformers' own `forward` makes the outputs."""
    model = getattr(model, "__self__", model)
    model = getattr(model, "_orig_mod", model)
    if not any(cls.__name__ == "PreTrainedModel" for cls in type(model).__mro__):
        return None
    owner = next(cls for cls in type(model).__mro__ if "forward" in vars(cls))
    if not owner.__module__.startswith(("transformers.", "transformers_modules.")):
        return None
    tasks = (task(owner.__name__, model) for task in _TASKS)
    return next((task for task in tasks if task.fits()), Task(owner.__name__, model))
