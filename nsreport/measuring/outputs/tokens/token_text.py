"""Tokens as text, where a tokenizer is at hand."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from nsreport.errors import NsreportError
from nsreport.inputs.encoding.huggingface import load_tokenizer
from nsreport.inputs.encoding.text import find_tokenizer
from nsreport.inputs.parameters import model_config
from nsreport.report.schema import Position, TokenSums


class TokenText:
    """With `--tokenizer`, or else the tokenizer that is saved beside a transformers model's weights."""

    def __init__(self, spec: str | None, model: object) -> None:
        self._spec, self._model = spec, model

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
        ours, theirs = (
            token.replace(text=self.of([token.id], context))
            for token in (position.reference, position.candidate)
        )
        return position.replace(context_text=self.of(context), reference=ours, candidate=theirs)

    def _decode(self, tokens: Sequence[int]) -> str | None:
        if not hasattr(self._tokenizer, "decode"):
            return None
        as_written = {"clean_up_tokenization_spaces": False} if hasattr(self._tokenizer, "pad_token") else {}
        try:
            text = str(self._tokenizer.decode(list(tokens), **as_written))
        except Exception:  # a model's vocabulary may be larger than its tokenizer's
            return None
        return text.encode(errors="replace").decode()

    @cached_property
    def _tokenizer(self) -> Any:
        if self._spec:
            return find_tokenizer(self._spec)
        name = getattr(model_config(self._model), "name_or_path", None)
        try:
            return load_tokenizer(name, None, is_local=True) if name else None
        except NsreportError:  # nobody asked for it, and the report shows the tokens' numbers
            return None
