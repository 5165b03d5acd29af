"""What datasets and collators put in a batch beside the model's arguments."""

from collections.abc import Mapping
from typing import Any

from nsreport.inputs.cutting import is_text
from nsreport.inputs.files.tables.columns import TEXT_COLUMNS, matching
from nsreport.inputs.parameters import Parameters

_BOOKKEEPING = {
    *("id", "idx", "index", "example_id", "image_id", "length"),
    *("offset_mapping", "overflow_to_sample_mapping", "special_tokens_mask", "word_ids"),
}
_NAME_COLUMNS = (*TEXT_COLUMNS, "question", "file", "file_name", "filename", "path")


def extra_keys(entries: Mapping[str, Any], parameters: Parameters) -> list[str]:
    """Text and bookkeeping that the model does not ask for."""
    # A user's `**kwargs` may read them. Those of transformers only pass them on to layers that do not.
    if parameters.more_named and not parameters.is_transformers:
        return []
    unasked = [key for key in entries if key not in parameters.named]
    extras = [key for key in unasked if key in _BOOKKEEPING or is_text(entries[key])]
    return extras if len(extras) < len(entries) else []


def sample_names(entries: Mapping[str, Any]) -> tuple[str, ...]:
    columns = [key for key, value in entries.items() if is_text(value)]
    return tuple(entries[(matching(columns, _NAME_COLUMNS) or columns)[0]]) if columns else ()
