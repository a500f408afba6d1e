"""An agent's form, asked in the terminal one field at a time, and shown for review before it is sent."""

import json
import math
import re
from collections.abc import Callable
from datetime import date, datetime
from typing import Any

from rich.text import Text

from acpgen import v2
from acpgen.cli.run._terminal import Terminal
from acpgen.cli.run._text import one_line, visible
from acpgen.rpc import codec

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_FORMATS: dict[str, tuple[str, Callable[[str], object]]] = {
    "email": ("an email address", re.compile(r"[^@\s]+@[^@\s]+").fullmatch),
    "uri": ("a URI", re.compile(r"[A-Za-z][\w+.-]*:\S+").fullmatch),
    "date": ("a date, such as 2030-12-31", lambda text: date.fromisoformat(text).isoformat() == text),
    "date-time": (
        "a time with its zone, such as 2030-12-31T23:59:00Z",
        lambda text: re.match(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", text) and datetime.fromisoformat(text).tzinfo,
    ),
}
_CLEAR = "-"


class _Invalid(Exception):
    """Its text says what the field takes."""


async def fill_in(
    terminal: Terminal, agent_name: str, request: v2.CreateElicitationRequest
) -> v2.CreateElicitationResponse:
    schema = codec.to_wire(request).get("requestedSchema", {})
    fields: dict[str, Any] = schema.get("properties") or {}
    asking = f"? {agent_name} asks: {one_line(request.message)}"
    terminal.line(Text.assemble((asking, "bold yellow"), (" (Ctrl+D declines)", "dim")))
    content = {name: field["default"] for name, field in fields.items() if field.get("default") is not None}
    try:
        while True:
            for name, field in fields.items():
                await _ask_field(terminal, content, name, field, required=name in (schema.get("required") or ()))
            if await _review(terminal, agent_name, content, fields):
                return v2.ElicitationAcceptAction(content=content)
    except EOFError:
        return v2.ElicitationDeclineAction()


async def _answer(terminal: Terminal, question: str) -> str:
    if (typed := await terminal.ask(question)) is None:
        raise EOFError
    return typed


async def _ask_field(terminal: Terminal, content: dict[str, Any], name: str, field: Any, *, required: bool) -> None:
    choices = _choices(field.get("items", field))
    if description := field.get("description"):
        terminal.line(f"  {one_line(description)}", "dim")
    for number, label in enumerate(choices.values(), 1):
        terminal.line(f"  {number}. {one_line(label)}")
    hint = {"boolean": " (y/n)", "array": " (numbers, with commas)"}.get(field["type"], "")
    if name in content:
        hint += f" [{_shown(content[name])}{'' if required else f', or {_CLEAR} for none'}]"
    while True:
        typed = await _answer(terminal, f"  {one_line(field.get('title') or name)}{hint}: ")
        if not required and typed == (_CLEAR if name in content else ""):
            content.pop(name, None)
            return
        try:
            if not typed and name not in content:
                raise _Invalid("an answer")
            content[name] = _checked(_value(typed, field, [*choices]) if typed else content[name], field)
            return
        except _Invalid as error:
            terminal.line(f"  That is not valid. Give {error}.", "red")


async def _review(terminal: Terminal, agent_name: str, content: dict[str, Any], fields: dict[str, Any]) -> bool:
    """True to send, and False to edit. Raises EOFError to decline."""
    if fields:
        terminal.line(f"  {agent_name} will get:", "bold")
    for name, field in fields.items():
        terminal.line(f"    {one_line(field.get('title') or name)}: {_shown(content.get(name))}")
    question = "  Send it? (y)es, (e)dit, (n)o: " if fields else "  Accept? (y/n): "
    while (typed := (await _answer(terminal, question)).lower()) not in _BOOLEANS:
        if fields and typed in ("e", "edit"):
            return False
    if not _BOOLEANS[typed]:
        raise EOFError
    return True


def _shown(value: Any) -> str:
    return "nothing" if value is None else visible(json.dumps(value, ensure_ascii=False))


def _choices(field: dict[str, Any]) -> dict[str, str]:
    titled = field.get("oneOf") or field.get("anyOf") or ()
    return {value: value for value in field.get("enum") or ()} | {each["const"]: each["title"] for each in titled}


def _value(typed: str, field: dict[str, Any], choices: list[str]) -> Any:
    named = {choice: choice for choice in choices} | {str(number): choice for number, choice in enumerate(choices, 1)}
    try:
        match field["type"]:
            case "array":
                return list(dict.fromkeys(named[part.strip()] for part in typed.split(",")))
            case "boolean":
                return _BOOLEANS[typed.lower()]
            case "integer":
                return int(typed)
            case "number" if math.isfinite(number := float(typed)):
                return number
            case "number":
                raise ValueError
        return named[typed] if choices else typed
    except (KeyError, ValueError):
        wanted = {"boolean": "y or n", "integer": "a whole number", "number": "a number"}
        raise _Invalid(wanted.get(field["type"], "the number of a choice")) from None


def _checked(value: Any, field: dict[str, Any]) -> Any:
    if isinstance(value, str):
        _check_range(len(value), field.get("minLength"), field.get("maxLength"), " characters")
        wanted, fits = _FORMATS.get(field.get("format") or "", ("", None))
        try:
            if fits and not fits(value):
                raise ValueError
        except ValueError:
            raise _Invalid(wanted) from None
    elif isinstance(value, list):
        _check_range(len(value), field.get("minItems"), field.get("maxItems"), " choices")
    else:
        _check_range(value, field.get("minimum"), field.get("maximum"), "")
    return value


def _check_range(amount: float, least: float | None, most: float | None, unit: str) -> None:
    if least is not None and amount < least:
        raise _Invalid(f"at least {least}{unit}")
    if most is not None and amount > most:
        raise _Invalid(f"at most {most}{unit}")
