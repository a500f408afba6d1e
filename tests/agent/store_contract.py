"""What the docstrings of `Store` promise. A subclass gives the `store` fixture."""

import pytest

from acpgen.agent import Entry, SessionLost, SessionRecord, StoreError
from acpgen.agent._journal import copy_session


def record_of(session_id, owner=None, **fields):
    return SessionRecord(id=session_id, owner=owner, writer="w", cwd="/", **fields)


async def append(store, record, *entries, state=None):
    record.length += len(entries)
    await store.save(record, entries, state)


async def history(store, session_id):
    entries = []
    while page := await store.read(session_id, len(entries)):
        entries += page
    return entries


@pytest.mark.anyio
class StoreContract:
    async def test_a_save_of_unknown_outcome_can_be_repeated(self, store):
        await store.create(record := record_of("s"))
        entries = [Entry(b"1", "k"), Entry(b"2")]
        for record.length in (1, 2):
            await store.save(record, entries[: record.length], None)
        assert await history(store, "s") == entries

    async def test_an_id_may_have_any_form_but_is_never_shared(self, store):
        record = record_of("thread/é ?%s'", "first", meta={"parent": [1]})
        await store.create(record)
        await append(store, record, Entry(b"1"))
        await append(store, record, Entry(b"2"))
        with pytest.raises(StoreError, match="exists already"):
            await store.create(record_of(record.id, "second"))
        assert await store.get(record.id, "first") == record
        assert await store.get(record.id, "second") is None
        assert await store.get("\0", "first") is None

    async def test_only_the_last_to_claim_may_save(self, store):
        await store.create(record := record_of("s"))
        await append(store, record, Entry(b"1"), state=b"[]")
        claimed, state = await store.claim("s", None, "later")
        assert (claimed.writer, claimed.length, state) == ("later", 1, b"[]")
        with pytest.raises(SessionLost):
            await append(store, record, Entry(b"2"))

    async def test_a_copy_has_the_history_and_state_and_goes_its_own_way(self, store):
        entries = [Entry(b"%d" % number, str(number)) for number in range(1100)]
        await store.create(source := record_of("source"))
        await append(store, source, *entries)
        await copy_session(store, source, copy := record_of("copy"), b"[]")
        await append(store, copy, Entry(b"more"))
        assert await history(store, "source") == entries
        await store.delete("source", None)
        assert await history(store, "copy") == [*entries, Entry(b"more")]
        assert (await store.claim("copy", None, "w"))[1] == b"[]"
