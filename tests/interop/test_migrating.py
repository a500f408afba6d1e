"""Every row of docs/migrating.md is true of the real official packages, and of ours."""

import importlib.metadata
import json
import os
import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from acpgen import rpc, v1, v1_unstable
from acpgen.codec.structs import rules_of, wire_names
from acpgen.rpc import codec

pytestmark = pytest.mark.interop

PAGE = (Path(__file__).parents[2] / "docs" / "migrating.md").read_text(encoding="utf-8")
RELEASES = {"0.8": "0.8.1", "0.9": "0.9.0", "0.10": "0.10.1", "1.2": "1.2.0"}
VALUES = {
    name: f"the {name}" for name in ("text", "old_text", "data", "mime_type", "name", "uri", "id", "title", "path")
} | {"details": {"why": 1}}


def dotted_names(code):
    return re.findall(r"\b(?:v1_unstable|v1|v2|rpc|transports|server)\b(?:\.\w+)*", code)


class Row(NamedTuple):
    section: str
    official: str
    ours: str | None
    releases: list[str]


def rows():
    for section, text in re.findall(r"^## (.+)\n((?:(?!## ).*\n)+)", PAGE, re.M):
        for line in re.findall(r"^\| (`.*)\|$", text, re.M):
            theirs, ours, *given = line.split("|")
            releases = re.findall(r"[\d.]+", given[0]) or list(RELEASES) if given else ["0.8", "0.9", "0.10"]
            theirs, ours = re.findall("`(.+?)`", theirs), re.findall("`(.+?)`", ours) or [None] * 2
            pairs = (
                ((each, " ".join(ours)) for each in theirs) if section == "Set-up" else zip(theirs, ours, strict=False)
            )
            assert section == "Set-up" or len(ours) >= len(theirs), line
            yield from (Row(section, *pair, releases) for pair in pairs)


ROWS = list(rows())


@pytest.fixture(scope="module", params=RELEASES)
def official(request, tmp_path_factory):
    """A release's name, and an environment in which `import acp` finds it."""
    folder, version = tmp_path_factory.mktemp("official"), RELEASES[request.param]
    if version != importlib.metadata.version("agent-client-protocol"):
        install = ["install", "--quiet", "--no-deps", "--target", folder, f"agent-client-protocol=={version}"]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    return request.param, os.environ | {"PYTHONPATH": str(folder)}


def our_type(code):
    return pkgutil.resolve_name(f"acpgen.{code if '.' in code else 'v1.' + code}")


def check_set_up(code, found):
    assert found
    assert [pkgutil.resolve_name(f"acpgen.{name}") for name in dotted_names(code)]


def check_method(code, wire):
    package = v1_unstable if code.startswith("v1_unstable") else v1
    assert {method.handler_name: method.name for method in package.BINDINGS.methods}[code.split(".")[-1]] == wire


def check_type(code, members):
    cls = our_type(code)
    tags = dict(rules_of(cls)[0].constants)
    assert {key: tag for key, tag in members.items() if tag} == tags
    assert members.keys() <= {*wire_names(cls).values(), *tags, "_meta"}


def check_helper(code, wire):
    block = v1.TextContent(text="a")
    values = {
        "block": block,
        "resource": v1.TextResourceContents(uri="u", text="a"),
        "entries": [v1.PlanEntry(content="a", priority="medium", status="pending")],
        "commands": [v1.AvailableCommand(name="n", description="d")],
        "update": v1.AgentMessageChunk(content=block),
    }
    assert codec.to_wire(eval(code, vars(v1) | VALUES | values)) == wire


def check_error(code, wire):
    error = eval(code, vars(rpc) | VALUES)
    assert {"code": error.code, "message": error.message, "data": error.data} == wire


CHECKS = {
    "Set-up": check_set_up,
    "Methods": check_method,
    "Types": check_type,
    "Helpers": check_helper,
    "Errors": check_error,
}


def test_the_tables_are_true_and_list_every_helper(official):
    release, environment = official
    asked = json.dumps({"values": VALUES, "cells": [(row.section, row.official) for row in ROWS]})
    probe = [sys.executable, Path(__file__).with_name("migrating_probe.py")]
    answer = json.loads(subprocess.check_output(probe, input=asked, env=environment, text=True))
    assert {row.section for row in ROWS} == CHECKS.keys()
    faults = []
    for row, found in zip(ROWS, answer["found"], strict=True):
        try:
            assert (found is not None) == (release in row.releases)
            if found is not None and row.ours:
                CHECKS[row.section](row.ours, found)
        except AssertionError:
            faults.append(f"{row.official} is {found}")
    assert not faults, "\n".join(faults)
    assert [name for name in answer["all"] if f"{name}(" not in PAGE] == []


OLD_CLIENT = """
import asyncio, sys, acp

class Client:
    async def session_update(self, session_id, update, **more):
        print(update.content.text)

async def main():
    serve = "from chooser import Chooser; from acpgen.transports import run_agent; run_agent(Chooser)"
    async with acp.spawn_agent_process(Client(), sys.executable, "-c", serve) as (agent, _):
        await agent.initialize(protocol_version=1)
        session = await agent.new_session(cwd="/", mcp_servers=[])
        if hasattr(agent, "set_session_model"):
            await agent.set_session_model(model_id=session.models.available_models[1].model_id, session_id="only")
        else:
            await agent.set_config_option(config_id="model", value="large", session_id="only")
        await agent.prompt(session_id="only", prompt=[acp.schema.TextContentBlock(type="text", text="Who?")])

asyncio.run(main())
"""


def test_the_official_client_switches_the_model_of_the_page_s_agent(official, tmp_path):
    (tmp_path / "chooser.py").write_text(re.search(r"# chooser.py\n(.*?)^```", PAGE, re.S | re.M)[1])
    said = subprocess.check_output([sys.executable, "-c", OLD_CLIENT], cwd=tmp_path, env=official[1], text=True)
    assert said == "I am large\n"
