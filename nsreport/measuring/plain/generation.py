"""`--generate`: each model's own greedy tokens after the first prompts, with nothing watching."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import Tensor

from nsreport.errors import ComparisonError
from nsreport.inputs.batch import Batch
from nsreport.measuring.outputs.leaves import Leaf, LeafFinder
from nsreport.measuring.outputs.meter import OutputMeter
from nsreport.measuring.outputs.tokens.decoding import end_tokens, generate
from nsreport.measuring.outputs.tokens.distributions import CONTEXT_TOKENS
from nsreport.measuring.plain.prompts import Prompt, first_prompts
from nsreport.progress import Progress
from nsreport.report.schema import Generation
from nsreport.runtimes.interface import Runner


class Generator:
    """Sets other models' tokens beside the reference's, which it makes once."""

    def __init__(
        self,
        reference: Runner,
        outputs: OutputMeter,
        batches: Sequence[Batch],
        count: int,
        progress: Progress,
    ) -> None:
        reader = outputs.reader
        has_decoder = "decoder_input_ids" in reader.arguments(batches[0]) or (
            reader.model and reader.model.is_encoder_decoder
        )
        if not (outputs.next_token or has_decoder or _has_generate(reference)):
            raise ComparisonError("The reference is neither a causal language model nor an encoder-decoder.")
        self._reference, self._count, self._progress = reference, count, progress
        self._text, self._next_token = outputs.token_text, outputs.next_token
        self._prompts = first_prompts(batches, reader, reference.model, count)
        self._references: dict[tuple[int, bool], list[int]] = {}

    def beside(self, candidate: Runner) -> list[Generation]:
        # `generate` also applies the model's own settings, such as a penalty, so both use it or neither.
        is_own = _has_generate(self._reference) and _has_generate(candidate)
        generations = []
        for number, prompt in enumerate(self._prompts):
            self._progress("Generating", number, len(self._prompts))
            if (number, is_own) not in self._references:
                self._references[number, is_own] = self._tokens(self._reference, prompt, is_own)
            in_reference, in_candidate = (
                self._references[number, is_own],
                self._tokens(candidate, prompt, is_own),
            )
            generations.append(self._generation(prompt, in_reference, in_candidate))
        return generations

    def _tokens(self, runner: Runner, prompt: Prompt, is_own: bool) -> list[int]:
        if is_own:
            return _by_generate(runner, prompt, self._count)
        new: list[int] = []
        ends = end_tokens(self._reference.model)
        while len(new) < self._count and not (new and new[-1] in ends):
            result = runner.run_plain(prompt.followed_by(new), prompt.batch)
            new.append(int(self._scores_in(result, runner.role)[0, -1].argmax()))
        return new

    def _scores_in(self, result: Any, role: str) -> Tensor:
        leaves = LeafFinder().find(result, 1).items()
        found = {n: leaf.values for n, leaf in leaves if isinstance(leaf, Leaf) and leaf.values.ndim == 3}
        if not found:
            raise ComparisonError(f"The {role} returns no logits of the shape [batch, positions, tokens].")
        return found.get(self._next_token or "logits", next(iter(found.values())))

    def _generation(self, prompt: Prompt, reference: list[int], candidate: list[int]) -> Generation:
        end = prompt.tokens[-CONTEXT_TOKENS:]
        generation = Generation(
            batch=prompt.batch,
            index=prompt.index,
            reference_tokens=reference,
            candidate_tokens=candidate,
            prompt_tokens=end,
            prompt_text=self._text.of(end),
        )
        before = [] if prompt.has_decoder else end
        texts = [
            self._text.of(each, before)
            for each in (reference, candidate, reference[: generation.shared_tokens])
        ]
        if None in texts:
            return generation
        # A character may be split over the last shared token and the next.
        columns = takewhile(lambda letters: len(set(letters)) == 1, zip(*map(str, texts), strict=False))
        shared = "".join(letters[0] for letters in columns)
        return generation.replace(reference_text=texts[0], candidate_text=texts[1], shared_text=shared)


def _has_generate(runner: Runner) -> bool:
    """A compiled model's `generate` would run the model inside it, uncompiled."""
    is_transformers = any(cls.__name__ == "GenerationMixin" for cls in type(runner.model).__mro__)
    return is_transformers and not runner.keeps_state and not runner.taps_change_results


def _by_generate(runner: Runner, prompt: Prompt, count: int) -> list[int]:
    model: Any = runner.model
    inputs = dict(prompt.arguments)
    if "input_ids" in inputs:  # or a token that also serves as padding would be masked
        inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])
    tokens = generate(runner, inputs, count)["sequences"][0]
    if not prompt.has_decoder:
        return list(tokens[len(prompt.tokens) :].tolist())
    is_start = len(tokens) > 0 and tokens[0] == model.generation_config.decoder_start_token_id
    return list(tokens[int(is_start) :].tolist())
