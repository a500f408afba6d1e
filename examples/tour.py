"""A streamed turn and a permission request against `acpgen demo`, in ACP v1 and then in v2."""

import anyio

from acpgen import v2
from acpgen.client import Permission, connect


def allow(permission: Permission) -> bool:
    print(f"  the agent asks permission for {permission.title!r}; allowing it")
    return True


async def main() -> None:
    for protocol in (1, 2):
        async with connect(["acpgen", "demo"], protocol=protocol, permissions=allow) as agent:
            print(f"ACP v{agent.protocol}\n  ", end="")
            session = await agent.new_session()
            async for update in session.stream("/stream 5"):
                if isinstance(update, v2.AgentMessageChunk) and isinstance(update.content, v2.TextContent):
                    print(update.content.text, end="", flush=True)
            print()
            turn = await session.prompt("/tool")
            print(f"  the tool call is {turn.tool_calls[0].status}, and the turn ended with {turn.stop_reason}")


anyio.run(main)
