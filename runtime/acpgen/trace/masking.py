"""Keeps the credentials in `env` and `headers` members out of traces and timelines."""

import json
import re
from typing import Any

MASK = "***"

_SECRET_KEYS = ("env", "headers")
_secret_key = re.compile(r"""\b(?:env|headers)\\*["']\s*:|\\u00[67]""").search


def may_hold_secrets(message: bytes) -> bool:
    """A quick test that errs only toward True. A key's letters can be written as escapes."""
    return b'"env"' in message or b'"headers"' in message or b"\\u006" in message or b"\\u007" in message


def mask(message: bytes) -> bytes:
    """Valid JSON with every value under `env` and `headers` replaced. Names and JSON types stay, for validation."""
    if not may_hold_secrets(message):
        return message
    masked = _masked(json.loads(message))
    return json.dumps(masked, ensure_ascii=False, separators=(",", ":"), allow_nan=False).encode(errors="replace")


def mask_text(text: str) -> str:
    """Text that is not JSON, cut where a secret might begin."""
    found = _secret_key(text)
    return text[: found.end()] + MASK if found else text


def _masked(value: Any, parent: str = "") -> Any:
    if isinstance(value, list):
        return [_masked(item) for item in value]
    if isinstance(value, dict):
        # Under `properties`, the key names a field of a form, and its value is that field's schema.
        return {
            key: _hidden(item) if key in _SECRET_KEYS and parent != "properties" else _masked(item, key)
            for key, item in value.items()
        }
    return value


def _hidden(value: Any, spared: str | None = None) -> Any:
    if isinstance(value, list):
        return [_hidden(item, "name") for item in value]
    if isinstance(value, dict):
        return {key: item if key == spared else _hidden(item) for key, item in value.items()}
    return MASK if isinstance(value, str) else value and type(value)()
