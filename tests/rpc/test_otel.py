import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from acpgen import otel, v1
from acpgen.rpc import RemoteError, Request
from tests.support import NEW_SESSION, Plain, connected, raw_client, request

pytestmark = pytest.mark.anyio


@pytest.fixture
def spans():
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    otel.instrument(provider)
    yield exporter
    otel.uninstrument()


class Agent(Plain):
    async def session_prompt(self, params):
        self.meta = params.meta
        await self.client.fs_read_text_file(session_id="s", path="/SECRET")
        return v1.PromptResponse(stop_reason="end_turn")


class Client(v1.Client):
    async def fs_read_text_file(self, params):
        raise OSError("SECRET")


async def test_a_turn_is_one_trace_with_no_content(spans):
    theirs = Agent()
    async with connected(theirs, Client()) as agent:
        spans.clear()
        with pytest.raises(RemoteError):
            await agent.session_prompt(session_id="s", prompt=[v1.TextContent(text="SECRET")], meta={"mine": 1})
    done = spans.get_finished_spans()
    assert [(span.name, span.kind.name, span.attributes["error.type"]) for span in done] == [
        ("fs/read_text_file", "SERVER", "-32603"),
        ("fs/read_text_file", "CLIENT", "-32603"),
        ("session/prompt", "SERVER", "-32603"),
        ("session/prompt", "CLIENT", "-32603"),
    ]
    for span in done:
        assert (span.attributes["jsonrpc.protocol.version"], span.attributes["rpc.response.status_code"]) == (
            "2.0",
            "-32603",
        )
    assert [span.parent.span_id for span in done[:-1]] == [span.context.span_id for span in done[1:]]
    assert theirs.meta.keys() == {"mine", "traceparent"}
    assert "SECRET" not in "".join(span.to_json() for span in done)


async def test_a_peer_cannot_name_a_span_or_break_a_request_with_its_context(spans):
    async with raw_client(Plain) as peer:
        await peer.ask(request("SECRET"))
        for meta in ({"traceparent": 5}, {"traceparent": "junk"}, 5):
            assert "result" in await peer.ask(request("session/new", NEW_SESSION | {"_meta": meta}))
    assert [span.name for span in spans.get_finished_spans()] == ["initialize", "_OTHER", *["session/new"] * 3]


async def test_nothing_is_added_when_it_is_off():
    theirs = Agent()
    async with connected(theirs, Client()) as agent:
        with pytest.raises(RemoteError):
            await agent.session_prompt(session_id="s", prompt=[])
    assert theirs.meta is None


async def test_an_extension_map_is_carried_unchanged(spans):
    method = Request("acme/env", dict[str, str], dict[str, str])

    class Echo(Plain):
        @method.handler
        async def env(self, params):
            return params

    async with connected(Echo) as agent:
        assert await agent.call(method, {"k": "v"}) == {"k": "v"}
    assert [span.name for span in spans.get_finished_spans()][-2:] == ["acme/env"] * 2
