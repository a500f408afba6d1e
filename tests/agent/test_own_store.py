"""A store written from the manual of acpgen 0.1, which keeps only the fields that a record had then."""

import json

import pytest

from acpgen._shared.values import same_folder
from acpgen.agent import SessionLost, SessionRecord, Store
from tests.agent.sessions import SessionsOnAStore

FIELDS = "id owner writer cwd additional_directories updated_at length title user_title config permissions stop_reason"


class JsonStore(Store):
    def __init__(self):
        self.records, self.states, self.entries = {}, {}, {}

    def put(self, record, **changes):
        self.records[record.id] = json.dumps({name: getattr(record, name) for name in FIELDS.split()} | changes)

    async def create(self, record):
        self.put(record)
        self.entries[record.id] = []

    async def get(self, session_id, owner):
        fields = json.loads(self.records.get(session_id, "null"))
        return SessionRecord(**fields) if fields and fields["owner"] == owner else None

    async def claim(self, session_id, owner, writer):
        if record := await self.get(session_id, owner):
            record.writer = writer
            self.put(record)
            return record, json.dumps(self.states[session_id]).encode() if session_id in self.states else None
        return None

    async def save(self, record, entries, state):
        if not (held := await self.get(record.id, record.owner)) or held.writer != record.writer:
            raise SessionLost(record.id)
        self.put(record, user_title=held.user_title)
        self.entries[record.id][record.length - len(entries) :] = entries
        if state is not None:
            self.states[record.id] = json.loads(state)

    async def read(self, session_id, start):
        return self.entries.get(session_id, [])[start:]

    async def find(self, record, key):
        return next((entry for entry in self.entries[record.id][: record.length] if entry.key == key), None)

    async def page(self, owner, cwd, before, limit):
        records = [record for name in self.records if (record := await self.get(name, owner))]
        ordered = sorted(
            ((each.updated_at, each.id), each) for each in records if (cwd is None or same_folder(cwd, each.cwd))
        )
        return [record for key, record in reversed(ordered) if before is None or key < before][:limit]

    async def rename(self, session_id, owner, title):
        if record := await self.get(session_id, owner):
            self.put(record, user_title=title)
        return record is not None

    async def delete(self, session_id, owner):
        if await self.get(session_id, owner):
            del self.records[session_id], self.entries[session_id]


class TestSessions(SessionsOnAStore):
    @pytest.fixture
    def store(self):
        return JsonStore()

    @pytest.fixture
    def reopen(self, store):
        return lambda: store
