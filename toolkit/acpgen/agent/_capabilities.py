"""The capabilities that follow from what an agent declares. Their names and places come from the generated tables."""

from typing import Any

from acpgen import v2
from acpgen._shared.mcp_over_acp import CAPABILITY as MCP_OVER_ACP
from acpgen.agent._declared import Declared
from acpgen.rpc.selectors import plant

_NEEDS = {
    gate.when: gate.needs for method in (v2.methods.SESSION_NEW, v2.methods.SESSION_PROMPT) for gate in method.gates
}
"""For each optional thing that a request may hold, the capability that allows it."""


def _kinds(prefix: str) -> tuple[str, ...]:
    return tuple(when.removeprefix(prefix) for when in _NEEDS if when and when.startswith(prefix))


CONTENT_KINDS = _kinds("prompt/type=")
MCP_KINDS = (*_kinds("mcpServers/type="), "sse", "acp")
"""Only v1 has SSE, and MCP over ACP is unstable."""


def capabilities(declared: Declared) -> dict[str, Any]:
    """The part of an `initialize` result that allows optional params, as JSON."""
    allowed = [
        *(f"prompt/type={kind}" for kind in sorted(declared.accepts)),
        *(f"mcpServers/type={kind}" for kind in sorted(declared.mcp)),
        *(["additionalDirectories"] if declared.additional_directories else ()),
        *(["systemPrompt"] if declared.system_prompt else ()),
        *(f"systemPrompt/mode={mode}" for mode in declared.system_prompt),
    ]
    wire: dict[str, Any] = {"capabilities": {"session": {"prompt": {}, "mcp": {}}}}
    for when in allowed:
        if when in _NEEDS:
            plant(wire, _NEEDS[when], {})
    if "acp" in declared.mcp:
        plant(wire, MCP_OVER_ACP[2], {})
    if declared.meta:
        wire["capabilities"]["_meta"] = declared.meta
    return wire
