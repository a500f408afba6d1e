"""`session.state` comes back equal, or the turn fails and the log names the value."""

import enum
import math
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import anyio
import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from acpgen.agent import MemoryStore
from acpgen.agent._journal import Journal
from acpgen.agent._saved_state import dump_state, load_state
from acpgen.agent.sql import SqlStore
from acpgen.rpc import EncodeError
from tests.agent.store_contract import record_of
from tests.agent.wire import CWD, agent_of, said, talking


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Typed:
    file: Path = Path("/")
    score: float = 0
    colour: Colour = Colour.RED
    notes: dict[str, Any] = field(default_factory=dict)
    recent: deque[int] = field(default_factory=deque)


class Packed(msgspec.Struct, rename="camel", tag=True):
    best_score: float = 0
    anything: Any = None


class Model(pydantic.BaseModel):
    user: str = pydantic.Field("nobody", serialization_alias="userName")
    city: str = pydantic.Field("nowhere", validation_alias="town")
    score: float = 0.0
    data: bytes = b""
    token: pydantic.SecretStr | None = None
    hidden: str = pydantic.Field("", exclude=True)
    _count: int = 0


@dataclass
class Outer:
    model: Model = field(default_factory=Model)


class Plain:
    def __init__(self):
        self.turns = 0

    def __eq__(self, other):
        return vars(self) == vars(other)

    def __repr__(self):
        return repr(vars(self))


@dataclass
class Checked:
    word: str = ""

    def __post_init__(self):
        if self.word:
            raise KeyError(self.word)


def changed(value, **attributes):
    for name, item in attributes.items():
        setattr(value, name, item)
    return value


def saved(state):
    journal = Journal(MemoryStore(), record_of("s"), None, 1000)
    journal.keep_state(state, type(state))
    return journal


async def round_trip(state):
    await (store := MemoryStore()).create(record := record_of("s"))
    journal = Journal(store, record, None, 1000)
    journal.keep_state(state, type(state))
    await journal.save()
    return Journal(store, *await store.claim("s", None, "later"), 1000).load_state(type(state))


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    "state",
    [
        {1: "a", (2, 3): b"\xff", "far": -math.inf, "set": {1}, "half": "\ud800\\n"},
        {"when": datetime(2026, 1, 2, tzinfo=UTC), "where": Path("a")},
        {
            "groups": defaultdict(list, a=[1]),
            "counts": Counter("aab"),
            "order": OrderedDict(a=1),
            "last": deque([1], 3),
        },
        {"_acpgen/state/1": ["list", []]},
        Typed(Path("/a"), math.inf, notes={"pair": (1, 2)}, recent=deque([1], 5)),
        Packed(math.inf, {1: 2}),
        Model(user="Ada", town="Paris", score=math.inf, data=b"\xff"),
        Outer(Model(town="Paris")),
        changed(Plain(), turns=3, seen={"a"}),
    ],
    ids=repr,
)
async def test_state_comes_back_equal(state):
    if isinstance(state, Model | Outer) and pydantic.VERSION.startswith("2.10."):
        pytest.skip("this pydantic reads a field only by its alias")
    back = await round_trip(state)
    assert (back, repr(back)) == (state, repr(state))


@pytest.mark.integrations
@pytest.mark.anyio
async def test_a_dataclass_may_hold_the_messages_of_pydantic_ai():
    messages = pytest.importorskip("pydantic_ai.messages")

    @dataclass
    class Chat:
        history: list[messages.ModelMessage]

    call = messages.ToolCallPart("read", {"path": "a"})
    chat = Chat([messages.ModelRequest([messages.UserPromptPart("Hi")]), messages.ModelResponse([call])])
    assert await round_trip(chat) == chat


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
keys = st.text() | st.integers() | st.tuples(st.integers(), st.text()) | st.dates() | st.uuids() | st.timedeltas()
values = st.recursive(
    scalars | keys | st.frozensets(keys, max_size=1) | st.decimals(allow_nan=False),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@given(value=values)
def test_any_standard_value_comes_back_as_it_was(value):
    assert repr(anyio.run(round_trip, {"it": value})) == repr({"it": value})


@pytest.mark.parametrize(
    ("state", "named"),
    [
        (Model(token="a-secret"), "session.state.token (SecretStr)"),
        (Outer(Model(token="a-secret")), "session.state.model.token (SecretStr)"),
        ({"keys": [pydantic.SecretStr("a-secret")]}, "session.state['keys'][0] (SecretStr)"),
        (Model(hidden="a-secret"), "session.state.hidden (str)"),
        (changed(Model(), _count=1), "session.state._count (int)"),
        ({"9f8e-a-secret": object()}, "session.state[...] (object)"),
        ({"typed": Checked()}, "session.state['typed'] (Checked) would come back as dict"),
        ({"point": namedtuple("Point", "x")(1)}, "session.state['point'] (Point)"),
        ({"colour": Colour.RED}, "session.state['colour'] (Colour)"),
        (changed(Checked(), more="a-secret"), "session.state.more would be lost"),
        (Typed(score="a-secret"), "state.score does not fit"),
        (changed(Checked(), word="a-secret"), "raised KeyError"),
        ({"loop": (loop := [])} | (loop.append(loop) or {}), "contains itself"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_state_that_would_change_is_named_but_not_quoted(state, named, caplog):
    with pytest.raises(EncodeError):
        saved(state)
    assert named in caplog.text
    assert "a-secret" not in caplog.text


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    if request.param == "memory":
        yield MemoryStore()
    else:
        yield (store := SqlStore(tmp_path / "sessions.db"))
        store.close()


@pytest.mark.anyio
async def test_such_a_turn_fails_and_keeps_its_history_and_the_last_good_state(store, version, caplog):
    async def spoil(turn):
        await turn.say(f"{turn.session.state} ")
        turn.session.state["it"] = object() if turn.text == "spoil" else (1,)

    agent = agent_of(spoil, store=store)
    async with talking(agent, version) as first, talking(agent, version, session=False) as second:
        await first.turn("good")
        assert (await first.ending(await first.begin("spoil")))["code"] == -32603
        assert "session.state['it'] (object) cannot be saved" in caplog.text
        assert said(await second.load(first.session)) == "{} {'it': (1,)} "
        assert said(await second.turn("good")) == "{'it': (1,)} "


@pytest.mark.anyio
async def test_saved_state_that_no_longer_fits_its_class_is_refused(store):
    @dataclass
    class Later:
        score: str = ""

    async def note(turn):
        turn.session.state["score"] = 1.5

    async with talking(agent_of(note, store=store), 2) as wire:
        await wire.turn("go")
    async with talking(agent_of(note, store=store, state=Later), 2, session=False) as later:
        refusal = await later.refusal("session/resume", sessionId=wire.session, cwd=CWD)
    assert refusal.data == {"reason": "state_mismatch"}


@pytest.mark.parametrize(
    "moment",
    [
        datetime(2021, 1, 1, tzinfo=ZoneInfo("Europe/Berlin")),
        datetime(2021, 10, 31, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
        datetime(2021, 10, 31, 2, 30, fold=1),
    ],
    ids=["a zone", "an hour that comes twice", "no zone"],
)
def test_a_time_keeps_its_zone(moment):
    """With only its offset it would be equal, but an hour off once a summer's days are added."""

    @dataclass
    class Due:
        at: datetime

    for state in ({"at": moment}, Due(moment)):
        assert repr(load_state(dump_state(state, type(state)), type(state))) == repr(state)
