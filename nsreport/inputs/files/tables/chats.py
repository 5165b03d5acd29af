"""A table's cell that holds a conversation."""

import json
from contextlib import suppress
from typing import Any

from nsreport.errors import InputError
from nsreport.inputs.files.samples import Chat


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(each, dict) and "role" in each for each in value)


def read_chat(value: Any, place: str) -> Chat:
    with suppress(TypeError, ValueError, RecursionError):
        value = json.loads(value)  # as a CSV file holds it
    messages = [_message(each) for each in value] if isinstance(value, list) else [None]
    if None in messages:
        raise InputError(
            f'{place} is no chat of text. Give a list such as [{{"role": "user", "content": "Hello"}}].'
        )
    whole = list(filter(None, messages))
    chat = Chat(next((k["content"] for k in whole if k["role"] == "user" and k["content"]), whole[0]["role"]))
    chat.messages = whole
    return chat


def _message(message: Any) -> dict[str, Any] | None:
    role = message.get("role") if isinstance(message, dict) else None
    if not isinstance(role, str) or not role.strip():
        return None
    content = message.get("content") or "" if "tool_calls" in message else message.get("content")
    if isinstance(content, list):  # A template for text would print a list of parts as it stands.
        with suppress(TypeError, KeyError):
            content = "".join(part["text"] for part in content)
    return {**message, "role": role.strip().lower(), "content": content} if isinstance(content, str) else None
