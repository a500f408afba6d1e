"""How a session's updates and requests go on the wire. The layer thinks in v2, so v2's voice changes little."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, cast

import msgspec

from acpgen import v2
from acpgen.agent.entries import Edit, Update
from acpgen.agent.store import Entry
from acpgen.agent.tool import CommandResult
from acpgen.rpc.errors import CapabilityError
from acpgen.rpc.method import Notification

if TYPE_CHECKING:
    from acpgen.agent.live import Live

Messages = Sequence[Any]
"""The params of `session/update` notifications, in the connection's version."""


class Voice:
    """Speaks v2 for one session, or for one replay of it. v1's voice overrides what differs."""

    method: Notification[Any] = v2.methods.SESSION_UPDATE

    def __init__(self, live: "Live", *, replaying: bool = False) -> None:
        self._live = live
        self._id = live.record.id
        self._replaying = replaying

    def translate(self, update: Update, entry: Entry | None = None) -> Messages:
        """Raises CapabilityError if the version cannot express the update. An `entry` has its v2 JSON already."""
        if isinstance(update, Edit):
            update = v2.ToolCallContentChunk(tool_call_id=update.tool_call_id, content=_diff(update))
        elif entry is not None:
            update = cast("v2.SessionUpdate", msgspec.Raw(entry.body))
        return [v2.UpdateSessionNotification(session_id=self._id, update=update)]

    def opened(self) -> Messages:
        """What follows the response that opens the session."""
        return ()

    def echo(self, message: v2.UserMessage) -> Messages:
        return self.translate(message)

    def state(self, state: v2.StateUpdate) -> Messages:
        return self.translate(state)

    def owed(self) -> Messages:
        """What `translate` has put off."""
        return ()

    def resumed(self, state: v2.StateUpdate, *, replayed: bool) -> Messages:
        """What goes last before a resume's response (SES-3)."""
        return [*(self.translate(v2.ReplayComplete()) if replayed else ()), *self.state(state)]

    def config_changed(self, option_id: str) -> Messages:
        return self.translate(v2.ConfigOptionUpdate(config_options=config_options(self._live)))

    async def ask_permission(
        self, call: v2.ToolCallUpdate, description: str | None, options: list[v2.PermissionOption]
    ) -> str | None:
        """The id of the option that the user chose, if they chose one."""
        client = self._live.peer.client
        assert isinstance(client, v2.ClientCaller)
        answer = await client.session_request_permission(
            session_id=self._id,
            title=call.title or "",
            description=description,
            subject=v2.ToolCallPermissionSubject(tool_call=call),
            options=options,
        )
        return answer.outcome.option_id if isinstance(answer.outcome, v2.SelectedPermissionOutcome) else None

    async def read_file(self, path: str, line: int | None, limit: int | None) -> str:
        _only_in_v1("read_file")

    async def write_file(self, path: str, text: str) -> None:
        _only_in_v1("write_file")

    async def run(
        self, tool_call_id: str, command: Sequence[str], cwd: str, env: Mapping[str, str], output_limit: int
    ) -> CommandResult:
        _only_in_v1("run")


def _only_in_v1(feature: str) -> NoReturn:
    raise CapabilityError(f"ACP v2 clients offer no files or terminals: check turn.can({feature!r}) first")  # MAP-12


def _diff(edit: Edit) -> v2.Diff:
    from acpgen._shared.patches import git_patch

    change = v2.AddDiffChange if edit.old is None else v2.DeleteDiffChange if edit.new is None else v2.ModifyDiffChange
    diff = v2.Diff(changes=[change(path=edit.path, file_type="text")])
    if edit.old != edit.new:
        diff.patch = v2.DiffPatch(format="git_patch", text=git_patch(edit.path, edit.old, edit.new))
    return diff


def commands(live: "Live") -> list[v2.AvailableCommand]:
    return [
        v2.Command(
            name=name, description=each.description, input=v2.TextCommandInput(hint=each.hint) if each.hint else None
        )
        for name, each in live.declared.commands.items()
    ]


def config_options(live: "Live") -> list[v2.SessionConfigOption]:
    shown: list[v2.SessionConfigOption] = []
    for option_id, option in live.declared.options.items():
        value = live.record.config[option_id]
        shared = {"config_id": option_id, **option.labels}
        if isinstance(value, bool):
            shown.append(v2.SessionConfigBoolean(current_value=value, **shared))
        else:
            choices = [v2.SessionConfigSelectOption(value=key, name=name) for key, name in option.choices.items()]
            shown.append(v2.SessionConfigSelect(current_value=value, options=choices, **shared))
    return shown
