"""Tokens as text, where a tokenizer is at hand."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from nsreport.config.options import MeasuringOptions
from nsreport.errors import NsreportError
from nsreport.inputs.encoding.huggingface import load_tokenizer
from nsreport.inputs.encoding.text import find_tokenizer
from nsreport.inputs.parameters import model_config
from nsreport.report.schema import Position, TokenSums
from nsreport.tasks import task_of


class TokenText:
    """With `--tokenizer`, or else the tokenizer that is saved beside a transformers model's weights."""

    def __init__(self, options: MeasuringOptions, model: object, is_needed: bool) -> None:
        self._options, self._model, self._is_needed = options, model, is_needed

    @property
    def can_spell(self) -> bool:
        return hasattr(self._tokenizer, "decode")

    def transcript(self, tokens: Sequence[int]) -> str:
        """Without special tokens, or else the tokens' numbers."""
        ungrouped = {"group_tokens": False} if "CTC" in type(self._tokenizer).__name__ else {}
        text = self._decode(tokens, skip_special_tokens=True, **ungrouped)
        return " ".join(map(str, tokens)) if text is None else text.strip()

    def of(self, tokens: Sequence[int], after: Sequence[int] = ()) -> str | None:
        """Some tokenizers drop a text's first space, so give the tokens that come before as `after`."""
        whole, start = self._decode([*after, *tokens]), self._decode(after)
        if whole is None or start is None:
            return None
        return whole[len(start) :] if whole.startswith(start) else self._decode(tokens)

    def spelt_out(self, sums: TokenSums) -> TokenSums:
        return sums.replace(worst_positions=list(map(self._position, sums.worst_positions)))

    def _position(self, position: Position) -> Position:
        context = position.context_tokens
        reference, candidate = (
            token.replace(text=self.of([token.id], context))
            for token in (position.reference, position.candidate)
        )
        return position.replace(context_text=self.of(context), reference=reference, candidate=candidate)

    def _decode(self, tokens: Sequence[int], **settings: bool) -> str | None:
        if not self.can_spell:
            return None
        as_written = {"clean_up_tokenization_spaces": False, **settings}
        as_written = as_written if hasattr(self._tokenizer, "pad_token") else {}
        try:
            text = str(self._tokenizer.decode(list(tokens), **as_written))
        except Exception:  # a model's vocabulary may be larger than its tokenizer's
            return None
        return text.encode(errors="replace").decode()

    @cached_property
    def _tokenizer(self) -> Any:
        options, task = self._options, task_of(self._model)
        if options.tokenizer and self._is_needed:
            return find_tokenizer(options.tokenizer)
        transcribes = task is not None and task.transcribes
        if not (transcribes or self._is_needed or "text" in options.read.values()):
            return None
        # Nobody asked for it, and the report can show the tokens' numbers.
        for spec in filter(None, (options.tokenizer, options.preprocessor if transcribes else None)):
            with suppress(NsreportError):
                if hasattr(found := find_tokenizer(spec), "decode"):
                    return found
        name = getattr(model_config(self._model), "name_or_path", None)
        with suppress(NsreportError):
            return load_tokenizer(name, None, is_local=not transcribes) if name else None
        return None
