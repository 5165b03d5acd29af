"""Whether two models of one run get the same batches."""

import hashlib

from nsreport.config.options import InputOptions, Mark, marked
from nsreport.inputs.encoding.huggingface import saved_beside
from nsreport.inputs.parameters import model_config, read_parameters


def inputs_key(options: InputOptions, model: object) -> str:
    """A digest of all that shapes the batches, such as the model's signature, classes and longest text."""
    # `nsreport trace` takes the options that its one batch depends on.
    keys = {*marked(Mark.TRACE), "max_samples"} - {"model", "backends", "skip", "patterns", "timeout"}
    parameters = {
        k: sorted(v) if isinstance(v, frozenset) else v for k, v in vars(read_parameters(model)).items()
    }
    config = [getattr(model_config(model), name, None) for name in ("label2id", "max_position_embeddings")]
    if not (options.tokenizer or options.preprocessor):
        config.append(saved_beside(model))
    facts = [(key, getattr(options, key)) for key in sorted(keys)], parameters, config
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]
