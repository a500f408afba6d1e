"""History on its way to a store and back: endings, failures, patches and moves of the schema's pin."""

import json

import pytest

from acpgen import v2
from acpgen._shared import patches
from acpgen.agent import Entry, MemoryStore, StoreError
from acpgen.agent._entries import Edit
from acpgen.agent._journal import Journal
from acpgen.agent.store import StoreFull
from acpgen.rpc import RpcError
from acpgen.rpc.limits import MIB
from tests.agent.sessions import counter
from tests.agent.store_contract import append, history, record_of
from tests.agent.wire import CWD, dialogue, talking

pytestmark = pytest.mark.anyio


class Failing(MemoryStore):
    error = None

    async def save(self, record, entries, state):
        if self.error:
            raise self.error
        await super().save(record, entries, state)


async def journal_on(store):
    record = record_of("s")
    if store:
        await store.create(record)
    return Journal(store, record, None, 4 * MIB)


def blocks(words):
    return [v2.TextContent(text=words)]


async def prompt(journal, key):
    await journal.save(journal.entry(v2.UserMessage(message_id=f"id-{key}", content=blocks(key)), key))


@pytest.mark.parametrize("store", [MemoryStore, lambda: None], ids=["stored", "no store"])
async def test_each_turn_with_a_key_is_found_as_it_ended(store):
    journal = await journal_on(store())
    for key, *ending in [("done", "end_turn"), ("killed",), ("failed", "error", RpcError(-1, "No", {"a": 1}))]:
        await prompt(journal, key)
        if ending:
            journal.end_turn(f"id-{key}", *ending)
    done, killed, failed = [await journal.earlier(key) for key in ("done", "killed", "failed")]
    assert (done.message_id, done.stop_reason, done.error) == ("id-done", "end_turn", None)
    assert (killed.stop_reason, failed.stop_reason) == ("cancelled", "error")
    assert (failed.error.code, failed.error.message, failed.error.data) == (-1, "No", {"a": 1})
    assert (done.same_prompt(blocks("done")), done.same_prompt(blocks("other"))) == (True, False)
    assert await journal.earlier("unused") is await journal.earlier("acpgen/ending/id-done") is None


async def test_a_turn_whose_save_failed_is_found_as_failed():
    journal = await journal_on(store := Failing())
    await prompt(journal, "a")
    journal.end_turn("id-a", "end_turn")
    store.error = StoreError("Down")
    with pytest.raises(StoreError):
        await journal.save()
    journal.end_turn("id-a", "error", store.error)
    assert (await journal.earlier("a")).stop_reason == "error"
    store.error = None
    await journal.save()
    assert (await journal.earlier("a")).stop_reason == "error"


@pytest.mark.parametrize(("error", "most"), [(StoreError("Down"), 64), (StoreFull("Full"), 2)])
async def test_what_waits_for_a_failing_store_is_bounded_and_is_saved_later(error, most):
    journal, megabyte = await journal_on(store := Failing()), Entry(b"x" * (MIB + 1))
    store.error = error
    with pytest.raises(StoreError):
        await journal.save()
    for _ in range(most):
        journal.add(megabyte)
    with pytest.raises(type(error)):
        journal.add(megabyte)
    store.error = None
    await journal.save()
    journal.add(megabyte)
    assert (await history(store, "s")).count(megabyte) == most


@pytest.mark.parametrize("saved_in", [1, 2])
async def test_a_slow_patch_is_made_once(monkeypatch, saved_in, anyio_backend):
    made, git_patch = [], patches.git_patch
    monkeypatch.setattr(patches, "git_patch", lambda *texts: made.append(1) or git_patch(*texts))
    journal = await journal_on(MemoryStore())
    edit = Edit("t", f"/{saved_in}/{anyio_backend}", "a\n" * 5000, "a\n" * 5000 + "b\n")
    if saved_in == 2:
        await edit.make_patch()
    journal.add(edit)
    await journal.save()
    for _ in range(2):
        [replayed] = [update async for _, update in journal.read(2)]
        assert (replayed.patch is None) == (saved_in == 1)
        await replayed.make_patch()
        assert replayed.diff().patch.text.endswith(" a\n+b\n")
    assert made == [1]


async def test_a_writer_that_outruns_the_store_is_told_to_wait():
    journal = await journal_on(MemoryStore())
    journal.add(Entry(b"x" * 9 * MIB))
    assert journal.behind
    await journal.save()
    assert not journal.behind


async def test_a_patch_does_not_count_toward_the_size_of_its_edit():
    journal, edit = await journal_on(None), Edit("t", "/a", None, "x" * 3 * MIB)
    await edit.make_patch()
    assert len(journal.entry(edit).body) > 6 * MIB


async def test_only_recent_patches_are_remembered(monkeypatch, anyio_backend):
    made = []
    monkeypatch.setattr(patches, "git_patch", lambda path, *_: made.append(path[0]) or "x" * 5 * MIB)
    for name in "abba":
        await Edit("t", name + anyio_backend, None, "\n" * 5000).make_patch()
    assert made == ["a", "b", "a"]


async def test_the_history_names_its_schema():
    async with talking(counter(store := MemoryStore()), 2) as wire:
        await wire.turn("one")
    first = json.loads((await history(store, wire.session))[0].body)
    assert (first["version"], first["sha256"]) == (v2.PIN["version"], v2.PIN["sha256"])


async def test_every_entry_is_replayed_after_a_breaking_move_of_the_pin(version, caplog):
    written = [
        {"sessionUpdate": "_acpgen/pin", "version": "0.9.0", "sha256": "0"},
        {"sessionUpdate": "user_message", "id": "a required member was renamed"},
        {"sessionUpdate": "agent_said", "words": "a kind was renamed"},
        {"sessionUpdate": "tool_call_update", "toolCallId": "t", "title": "T", "hint": "a member was removed"},
        {"sessionUpdate": "tool_call_update", "toolCallId": "t", "locations": [{"file": "an item changed"}]},
        {"sessionUpdate": "agent_message_chunk", "messageId": "m", "content": {"type": "text", "text": "unchanged"}},
    ]
    store, record = MemoryStore(), record_of("a" * 32)
    record.cwd = CWD
    await store.create(record)
    await append(store, record, *(Entry(json.dumps(each, separators=(",", ":")).encode()) for each in written))
    async with talking(counter(store), version, session=False) as wire:
        replay = await wire.load(record.id)
    user, agent, unchanged = dialogue(replay)
    assert (user[0], agent[0], unchanged) == ("user", "agent", ("agent", "unchanged"))
    assert "a required member was renamed" in user[1]
    assert "a kind was renamed" in agent[1]
    assert [update["_meta"]["acpgen/stored"] for update in replay if "_meta" in update] == written[3:5]
    assert "schema 0.9.0" in caplog.text
