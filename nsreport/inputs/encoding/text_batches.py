"""How many texts go through a model at once. A language model's logits can take a gigabyte for each."""

from dataclasses import replace

from torch import nn

from nsreport.config.memory import DEFAULT_MEMORY_BYTES
from nsreport.inputs.batch import Batch
from nsreport.wording import counted

# Both models' values in float32, their difference, and what the blame adds and sends back.
_BYTES_FOR_A_VALUE = 6 * 4


def fit_texts(batch: Batch, model: object, max_memory: int | None) -> tuple[Batch, int]:
    """The size to cut a batch of tokens to, and the batch with a note of it.

    It goes by `--max-memory` and not by what the machine has free, so that every run cuts alike.
    """
    modules = model.modules() if isinstance(model, nn.Module) else ()
    widest = max((module.out_features for module in modules if isinstance(module, nn.Linear)), default=1)
    tokens = max((t.shape[1] for t in batch.tensors if t.ndim > 1), default=1)
    fitting = (max_memory or DEFAULT_MEMORY_BYTES) // max(_BYTES_FOR_A_VALUE * widest * tokens, 1)
    if fitting >= batch.size or batch.size == 1:
        return batch, batch.size
    size = 1 << max(fitting.bit_length() - 1, 0)
    note = (
        f"Long texts ran in batches of {counted(size, 'sample')}, to stay within `--max-memory`. "
        "`--batch-size` overrides that."
    )
    return replace(batch, notes=(*batch.notes, note)), size
