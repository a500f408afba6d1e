"""Keeps credentials out of the log."""

import json
import os
import re
import threading
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from acpgen.rpc.errors import printable

MASK = "***"

_WORD = (
    r"(?:(?:api|access|private|secret|auth)[-_]?key|_key|token|secret|password|passwd|passphrase|credentials?"
    r"|authorization|cookie)"
)
is_secret_name = re.compile(rf"(?<!idempotency){_WORD}$|^(?:env|environment|headers|key|jwt)$", re.I).search
_secret_member = re.compile(rf"""(?:{_WORD}|\benv|headers|\bargs|\\u00[4-7]\w*)\\*["']?\s*[:=]""", re.I).search
_IN_TEXT = re.compile(
    rf"""({_WORD}\\?["']?[ \t]{{0,8}}[:=][ \t]{{0,8}}\\?["']?(?:(?:bearer|basic|token)[ ]+)?|bearer[ .]|-{_WORD}[ ])"""
    r"""[^\s"'\\]+"""
    r"""|(://)[^\s/@"']{1,512}(?=@)"""  # The user and password of a URL.
    r"""|([?&#][\w.-]{1,64}=)[^\s&"']+"""  # The values in its query.
    r"""|\b(sk-|gh[pousr]_|github_pat_|xox[abp]-|AIza|AKIA|eyJ)[\w.-]{16,}""",  # Keys that show what they are.
    re.I,
)
_SIGN_IN = ("authenticate", "auth/login")
_SHORTEST, _LONGEST, _MOST_KNOWN = 8, 8192, 256

_known: dict[str, None] = {}
"""The latest secrets seen, because peers and exceptions repeat them in free text."""
_lock = threading.Lock()


def remember_environment(variables: Mapping[str, str]) -> None:
    for name, value in variables.items():
        if is_secret_name(name):
            _remember(value)


def _remember(value: str) -> None:
    with _lock:
        # The last word of a header is its token, without the scheme.
        for secret in (value, *value.split()[-1:]):
            if _SHORTEST <= len(secret) <= _LONGEST and not os.path.isabs(secret):
                _known.pop(secret, None)
                _known[secret] = None
        while len(_known) > _MOST_KNOWN:
            del _known[next(iter(_known))]


def masked_text(text: str) -> str:
    with _lock:
        found = [secret for secret in _known if secret in text]
    for secret in sorted(found, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return _IN_TEXT.sub(lambda match: "".join(filter(None, match.groups())) + MASK, text)


def masked_message(message: bytes) -> str:
    """One line for any input. Long strings are cut."""
    try:
        value = json.loads(message)
        if isinstance(value, dict) and value.get("method") in _SIGN_IN and "params" in value:
            value["params"] = _hidden(value["params"], "methodId")
        line = json.dumps(_masked(value), ensure_ascii=False, separators=(",", ":"))
        return printable(line.encode(errors="backslashreplace").decode())  # JSON can hold half a surrogate pair.
    except (ValueError, RecursionError):
        text = message[: 2 * _LONGEST].decode(errors="replace")
        if found := _secret_member(text):
            text = text[: found.end()] + MASK
        return repr(_masked(text))


def _masked(value: Any, parent: str = "") -> Any:
    if isinstance(value, str):
        shown = masked_text(value[: 2 * _LONGEST])
        return shown if len(value) <= _LONGEST else f"{shown[: _LONGEST // 8]}... ({len(value)} characters)"
    if isinstance(value, list):
        pairs = pairwise([None, *value])
        return [_hidden(item) if _is_secret_flag(before) else _masked(item, parent) for before, item in pairs]
    if not isinstance(value, dict):
        return value
    secret = {name for name in value if is_secret_name(name) and parent != "properties"}
    if parent == "mcpServers":
        secret.add("args")
    if any(is_secret_name(str(value.get(label, ""))[-64:]) for label in ("name", "id", "configId")):
        secret |= {"value", "currentValue"}
    return {name: _hidden(item) if name in secret else _masked(item, name) for name, item in value.items()}


def _is_secret_flag(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("-") and bool(is_secret_name(value[-64:].lstrip("-")))


def _hidden(value: Any, spared: str | None = None) -> Any:
    """The same shape with no text or number in it. An item of a list keeps its name."""
    if isinstance(value, list):
        return [_hidden(item, "name") for item in value]
    if isinstance(value, dict):
        return {name: item if name == spared else _hidden(item) for name, item in value.items()}
    if isinstance(value, str):
        _remember(value)
    return value if value is None or isinstance(value, bool) else MASK


remember_environment(os.environ)
