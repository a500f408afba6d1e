"""When an open session is saved."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio

from acpgen.agent._journal import Journal
from acpgen.agent.store import Entry, SessionLost, StoreError
from acpgen.rpc.backend import Condition
from acpgen.rpc.connection import Connection
from acpgen.rpc.log import log_failure

_INTERVAL = 1.0


class Saver:
    """`on_lost` is called when another writer has taken the session, and `on_saved` after each save."""

    def __init__(
        self,
        connection: Connection,
        journal: Journal,
        *,
        durable: bool,
        on_lost: Callable[[], None] = lambda: None,
        on_saved: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.journal = journal
        self.lost: SessionLost | None = None
        self.busy = False
        """Whether a turn is running, and so may add to the history at any time."""
        self._connection = connection
        self._durable = durable
        self._on_lost = on_lost
        self._on_saved = on_saved
        self._wake: Condition | None = None
        """Set while the background task runs."""
        self._save_ended: Condition | None = None
        self._saving = self._urgent = self._stopped = False
        journal.on_backlog = self._save_soon

    async def save(self, prompt: Entry | None = None) -> None:
        """Wait for any earlier save, and then save. It cannot be cancelled."""
        backend = self._connection.backend
        with backend.shield():
            while self._saving:
                self._save_ended = self._save_ended or backend.condition()
                await self._save_ended.wait()
            self._saving = True
            try:
                await self.journal.save(prompt)
                if self._on_saved and prompt is None:
                    await self._on_saved()
            except SessionLost as error:
                self.lost = error
                self._on_lost()
                raise
            finally:
                self._saving = False
                if self._save_ended:
                    self._save_ended.notify_all()

    async def save_last(self, state: Any, hint: type[Any]) -> None:
        """The last save of a session. If the state cannot be kept, the history still is."""
        self.stop()
        try:
            self.journal.keep_state(state, hint)
        except Exception as error:  # The class's own validators may raise anything.
            log_failure("saving a session's state", error)
        if self.journal.unsaved and not self.lost:
            with suppress(SessionLost):
                await self.save()

    def keep_saving(self) -> None:
        """Save now and then while there is work, to bound what a kill loses and to notice another node's takeover."""
        if (self._durable or self._urgent) and not (self._wake or self._stopped or self._connection.error):
            self._wake = self._connection.backend.condition()
            self._connection.start_soon(self._save_now_and_then, self._wake)

    def stop(self) -> None:
        self._stopped = True
        if self._wake:
            self._wake.notify_all()

    def _save_soon(self) -> None:
        self._urgent = True
        self.keep_saving()
        if self._wake:
            self._wake.notify_all()

    async def _save_now_and_then(self, wake: Condition) -> None:
        failures = 0
        try:
            while not self._stopped and (self._urgent or (self._durable and (self.busy or self.journal.unsaved))):
                with anyio.move_on_after(_INTERVAL * 2 ** min(failures, 5)):
                    while not self._stopped and (failures or not self._urgent):
                        await wake.wait()
                self._urgent = False
                try:
                    if self.journal.unsaved and not self._stopped:
                        await self.save()
                    failures = 0
                except (StoreError, SessionLost):
                    failures += 1
        finally:
            self._wake = None
