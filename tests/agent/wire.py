"""A client that shows exactly what an agent puts on the wire, in either version."""

import itertools
from contextlib import asynccontextmanager

from acpgen.agent import Agent
from tests.support import INFO, notification, raw_peer, request, response, served

CWD = "/project"
PERMISSION = "session/request_permission"


class Refused(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code, self.message, self.data = error["code"], error["message"], error.get("data")


def text(words):
    return {"type": "text", "text": words}


def choose(option_id):
    return lambda params: {"outcome": {"outcome": "selected", "optionId": option_id}}


def agent_of(function, **options):
    agent = Agent("test", **options)
    agent.prompt(function)
    return agent


def of_kind(updates, *kinds):
    return [update for update in updates if update["sessionUpdate"] in kinds]


def said(updates, kind="agent_message_chunk"):
    return "".join(update["content"].get("text", "") for update in of_kind(updates, kind))


def statuses(updates):
    return [update["status"] for update in of_kind(updates, "tool_call", "tool_call_update") if "status" in update]


def states(updates):
    return [update["state"] for update in of_kind(updates, "state_update")]


def dialogue(updates):
    """Each message as who sent it and its text."""
    messages = {}
    for update in updates:
        who, _, rest = update["sessionUpdate"].partition("_message")
        if who in ("user", "agent"):
            blocks = [update["content"]] if rest else update["content"]
            before = messages.get((who, update["messageId"]), "") if rest else ""
            messages[who, update["messageId"]] = before + "".join(block.get("text", "") for block in blocks)
    return [(who, words) for (who, _), words in messages.items()]


class Wire:
    def __init__(self, peer, version):
        self.peer, self.version = peer, version
        self.session = None
        self.log = []
        self.answers = {}
        """By method, what makes the result of the agent's requests. Others are left open."""
        self._ids = itertools.count(1)
        self._taken = 0

    async def until(self, wanted, since=0):
        """Read until a message fits, and return it."""
        index = since
        while True:
            if index == len(self.log):
                self.log.append(message := await self.peer.next())
                if "id" in message and (answer := self.answers.get(message.get("method"))):
                    await self.peer.send(response(message["id"], answer(message["params"])))
            if wanted(self.log[index]):
                return self.log[index]
            index += 1

    def until_update(self, kind, since=0):
        return self.until(lambda m: m.get("params", {}).get("update", {}).get("sessionUpdate") == kind, since)

    def until_request(self, method):
        return self.until(lambda message: message.get("method") == method)

    def requests(self, method):
        return [message["params"] for message in self.log if message.get("method") == method]

    def take(self):
        """The updates read since the last time."""
        fresh, self._taken = self.log[self._taken :], len(self.log)
        return [message["params"]["update"] for message in fresh if message.get("method") == "session/update"]

    async def start(self, method, **params):
        await self.peer.send(request(method, params, call_id := next(self._ids)))
        return call_id

    async def result(self, call_id):
        reply = await self.until(lambda message: "method" not in message and message["id"] == call_id)
        if "error" in reply:
            raise Refused(reply["error"])
        return reply["result"]

    async def call(self, method, **params):
        return await self.result(await self.start(method, **params))

    async def refusal(self, method, **params):
        try:
            result = await self.call(method, **params)
        except Refused as refusal:
            return refusal
        raise AssertionError(f"{method} succeeded with {result}")

    async def settle(self):
        """Read whatever the agent has sent by now."""
        await self.refusal("_test/probe")

    async def new(self, **params):
        result = await self.call("session/new", **{"cwd": CWD, "mcpServers": []} | params)
        self.session = result["sessionId"]
        return result

    async def load(self, session=None, **params):
        """Resume with replay, and return what was replayed."""
        self.session = session or self.session
        self.take()
        how = {"replayFrom": {"type": "start"}} if self.version == 2 else {}
        method = "session/resume" if how else "session/load"
        await self.call(method, sessionId=self.session, **{"cwd": CWD, "mcpServers": []} | how | params)
        return self.take()

    async def listed(self, **params):
        return [info["sessionId"] for info in (await self.call("session/list", **params))["sessions"]]

    def begin(self, words, **params):
        return self.start("session/prompt", **{"sessionId": self.session, "prompt": [text(words)]} | params)

    def cancel(self):
        return self.peer.send(notification("session/cancel", {"sessionId": self.session}))

    async def ending(self, call_id):
        """The stop reason of a prompt's turn, or its error."""
        try:
            result = await self.result(call_id)
        except Refused as refusal:
            if self.version == 2:
                raise
            return {"code": refusal.code, "message": refusal.message}
        if self.version == 1:
            return result["stopReason"]
        since = next(index for index, message in enumerate(self.log) if message.get("result") is result)
        idle = await self.until(self._is_idle, since)
        return idle["params"]["update"].get("error") or idle["params"]["update"]["stopReason"]

    def _is_idle(self, message):
        params = message.get("params", {})
        return params.get("sessionId") == self.session and params.get("update", {}).get("state") == "idle"

    async def turn(self, words, expect="end_turn", **params):
        """The updates of a whole turn."""
        self.take()
        assert await self.ending(await self.begin(words, **params)) == expect
        return self.take()


@asynccontextmanager
async def wired(transport, version, offers=None, *, session=True):
    async with raw_peer(transport) as peer:
        wire = Wire(peer, version)
        named = {"clientCapabilities": offers or {}} if version == 1 else {"capabilities": offers or {}, "info": INFO}
        wire.hello = await wire.call("initialize", protocolVersion=version, **named)
        assert wire.hello["protocolVersion"] == version
        if session:
            await wire.new()
        yield wire


@asynccontextmanager
async def talking(agent, version, offers=None, *, session=True, **options):
    """A connection to the agent, which checks each message that it sends, with a session open."""
    async with (
        served(agent, strict=True, **options) as transport,
        wired(transport, version, offers, session=session) as wire,
    ):
        yield wire
