"""An agent's form, asked in the terminal one field at a time."""

from typing import Any

from acpgen import v2
from acpgen.cli.run_output import one_line
from acpgen.cli.run_terminal import Terminal, style
from acpgen.rpc import codec

_BOOLEANS = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}


async def fill_in(terminal: Terminal, request: v2.CreateElicitationRequest) -> v2.CreateElicitationResponse:
    schema = codec.to_wire(request).get("requestedSchema", {})
    terminal.line(style(f"? {one_line(request.message)}", "yellow", bold=True) + style(" (Ctrl+D declines)", dim=True))
    content: dict[str, Any] = {}
    if not schema.get("properties") and not _BOOLEANS.get((await terminal.ask("  Accept? (y/n): ") or "").lower()):
        return v2.ElicitationDeclineAction()
    for name, field in schema.get("properties", {}).items():
        choices = _choices(field.get("items", field))
        if description := field.get("description"):
            terminal.line(style(f"  {one_line(description)}", dim=True))
        for number, label in enumerate(choices.values(), 1):
            terminal.line(f"  {number}. {one_line(label)}")
        hint = {"boolean": " (y/n)", "array": " (numbers, with commas)"}.get(field["type"], "")
        default = f" [{field['default']}]" if "default" in field else ""
        while name not in content:
            typed = await terminal.ask(f"  {one_line(str(field.get('title', name)) + hint + default)}: ")
            if typed is None:
                return v2.ElicitationDeclineAction()
            if not typed and not default and name not in schema.get("required", ()):
                break
            try:
                content[name] = _value(typed, field, [*choices]) if typed else field["default"]
            except (KeyError, ValueError):
                terminal.line(
                    style(f"  That is not a valid {'choice' if choices else one_line(field['type'])}.", "red")
                )
    return v2.ElicitationAcceptAction(content=content)


def _choices(field: dict[str, Any]) -> dict[str, str]:
    titled = field.get("oneOf") or field.get("anyOf") or ()
    return {value: value for value in field.get("enum") or ()} | {each["const"]: each["title"] for each in titled}


def _value(typed: str, field: dict[str, Any], choices: list[str]) -> Any:
    named = {choice: choice for choice in choices} | {str(number): choice for number, choice in enumerate(choices, 1)}
    match field["type"]:
        case "array":
            return [named[part.strip()] for part in typed.split(",")]
        case "boolean":
            return _BOOLEANS[typed.lower()]
        case "integer" | "number":
            number = int(typed) if field["type"] == "integer" else float(typed)
            if not field.get("minimum", -1e308) <= number <= field.get("maximum", 1e308):
                raise ValueError
            return number
    return named[typed] if choices else typed
