"""The gate gets llama.cpp's own logits.

It quantizes activations and its cache too, which PyTorch does not.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from nsreport.errors import InputError, SpecError
from nsreport.graph.weights import StoredWeight
from nsreport.inputs.batch import Batch
from nsreport.inputs.parameters import Parameters
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.description import Description, NoLayers
from nsreport.matching.layers import Pair
from nsreport.matching.patterns import Patterns
from nsreport.runtimes.interface import Runner, Taps
from nsreport.runtimes.llamacpp.file import GgufFile
from nsreport.runtimes.runtime import mapped, needing_extra

# A build with BLAS multiplies larger batches in float, which decoding never does.
_BATCH_TOKENS = 16
_LEAST_CONTEXT = 512
_TOKENIZER, _HEADER_BYTES = "tokenizer.ggml.model", 2**26
_WEIGHTS_ONLY = "`--gguf-weights-only` judges the weights alone, which understates the error."


class LlamaCppRunner(Runner):
    taps_change_results = True

    def __init__(self, twin: Runner, file: GgufFile, parameters: Parameters, cache_type: str) -> None:
        super().__init__(file, twin.role)
        self.doubts = twin.doubts
        self._twin, self._file, self._cache_type = twin, file, cache_type
        self._positional = parameters.positional or ("input_ids", "attention_mask")
        self._stack, self._is_twin_started = ExitStack(), False
        self._llama: Any = None
        if parameters.has_decoder:
            raise SpecError(
                f"`{file.path}` has an encoder, which llama-cpp-python does not run. {_WEIGHTS_ONLY}"
            )

    def __exit__(self, *error: object) -> None:
        self._stack.close()
        if self._llama is not None:
            self._llama.close()

    def run_plain(self, batch: Batch, index: int) -> Any:
        """A sample at a time, without its padding, whose logits are zero."""
        given = dict(zip(self._positional, batch.args, strict=False)) | dict(batch.kwargs)
        tokens = given.get("input_ids", given.get(self._positional[0]))
        if not isinstance(tokens, Tensor) or tokens.ndim != 2 or tokens.is_floating_point():
            raise InputError(
                f"llama.cpp takes `input_ids` by sample and position, which batch {index} lacks."
            )
        mask = given.get("attention_mask")
        kept = torch.ones_like(tokens, dtype=torch.bool) if mask is None else mask != 0
        logits = torch.zeros(*tokens.shape, self._opened(tokens.shape[1]).n_vocab())
        for row in range(len(tokens)):
            logits[row, kept[row]] = self._logits(tokens[row, kept[row]].tolist(), index)
        return {"logits": logits}

    def decoder(self, batch: Batch, index: int) -> Callable[[Tensor], Tensor]:
        fed: list[Tensor] = []

        def feed(tokens: Tensor) -> Tensor:
            fed.append(tokens)
            rows = torch.cat(fed, 1).tolist()
            return torch.stack([self._logits(row, index, may_continue=True)[-1].clone() for row in rows])

        return feed

    def describe(
        self, reference: Runner, batch: Batch, index: int, patterns: Patterns, rules: BackendRules
    ) -> Description:
        if self._file.why_no_twin:
            raise NoLayers(f"The layers need the file's weights in PyTorch. {self._file.why_no_twin}")
        if not self._is_twin_started:
            self._stack.enter_context(self._twin).start(batch)
            self._is_twin_started = True
        return self._twin.describe(reference, batch, index, patterns, rules)

    def run_with_taps(self, batch: Batch, index: int, taps: Taps) -> tuple[Any, bool]:
        return self._twin.run_with_taps(batch, index, taps)

    def applied_weights(
        self, pair: Pair, reference: Sequence[StoredWeight], traced: Sequence[StoredWeight]
    ) -> tuple[list[StoredWeight], int]:
        """The twin holds floats, and llama.cpp the packed weights."""
        weights, size = self._twin.applied_weights(pair, reference, traced)
        return [replace(each, held=None) if each.coding else each for each in weights], size

    def _logits(self, tokens: list[int], index: int, may_continue: bool = False) -> Tensor:
        """At each position. The next call overwrites them."""
        llama = self._opened(len(tokens))
        if tokens and not 0 <= min(tokens) <= max(tokens) < llama.n_vocab():
            raise InputError(
                f"Batch {index} has tokens that the {self.role}'s vocabulary of {llama.n_vocab():,} lacks. "
                "Use the model's own tokenizer."
            )
        if not (may_continue and llama.input_ids[: llama.n_tokens].tolist() == tokens[:-1]):
            llama.reset()
        llama.eval(tokens[llama.n_tokens :])
        return torch.from_numpy(llama.scores[: len(tokens)])

    def _opened(self, length: int) -> Any:
        if self._llama is None or self._llama.n_ctx() < length:
            if self._llama is not None:
                self._llama.close()
            self._llama = _open(
                self._file, max(1 << (length - 1).bit_length(), _LEAST_CONTEXT), self._cache_type
            )
        return self._llama


def _open(file: GgufFile, context: int, cache_type: str) -> Any:
    advice = f"Install that, or run `pip install llama-cpp-python`. {_WEIGHTS_ONLY}"
    with needing_extra(f"`{file.path}` is a GGUF file for llama.cpp", "gguf", advice):
        import llama_cpp
    if GgufFile.at(file.path).written != file.written:
        raise SpecError(f"`{file.path}` was written again during the run. Give each model a file of its own.")
    kind, threads = getattr(llama_cpp, f"GGML_TYPE_{cache_type.upper()}"), torch.get_num_threads()
    # Only flash attention reads quantized values.
    cache = {"type_k": kind, "type_v": kind, "flash_attn": cache_type.startswith(("q", "iq"))}
    sizes = {"n_ctx": context, "n_batch": _BATCH_TOKENS, "n_threads": threads, "n_threads_batch": threads}
    with mapped(file.path) as content:
        # It is given tokens and no text, so a file without a tokenizer will do.
        facts = None if content.find(_TOKENIZER.encode(), 0, _HEADER_BYTES) >= 0 else {_TOKENIZER: "no_vocab"}
    with _logged(llama_cpp) as lines:
        try:
            return llama_cpp.Llama(
                str(file.path), logits_all=True, verbose=False, kv_overrides=facts, **cache, **sizes
            )
        except ValueError as error:
            causes = (line for line in lines if re.search("error|failed|does not", line))
            why = next(causes, str(error)).strip().rpartition("error loading model: ")[2]
            raise SpecError(
                f"llama.cpp cannot load `{file.path}` with a cache of `{cache_type}`: {why}. Check that the "
                "file is whole, and that this release of llama-cpp-python knows its architecture."
            ) from error


@contextmanager
def _logged(llama_cpp: Any) -> Iterator[list[str]]:
    """Its exceptions do not say why, and its log does."""
    lines: list[str] = []
    log = llama_cpp.llama_log_callback(lambda level, text, _: lines.append(text.decode(errors="replace")))
    llama_cpp.llama_log_set(log, None)
    try:
        yield lines
    finally:
        llama_cpp.llama_log_set(llama_cpp._logger.llama_log_callback, None)
