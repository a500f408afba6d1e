"""The official clients, and acpx, drive an agent of the other version through `acpgen adapt`."""

import json
import sys

import pytest

from tests.interop.test_agent_layer import CLIENTS, DEMO, acpx, run

pytestmark = pytest.mark.interop


def adapted(version, agent):
    return [sys.executable, "-m", "acpgen.cli", "adapt", "--protocol", str(version), "--", *agent]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("client", CLIENTS)
def test_an_official_client_sees_what_it_would_see_of_its_own_version(client, version):
    direct = run(*CLIENTS[client], str(version), *DEMO)
    through = run(*CLIENTS[client], str(version), *adapted(3 - version, DEMO))
    assert json.loads(through.stdout) == json.loads(direct.stdout)
    assert not any(sign in through.stderr.lower() for sign in ("validation", "invalid", "error handling"))


def test_acpx_drives_a_v2_agent(tmp_path):
    output = acpx(tmp_path, adapted(2, DEMO), "/tool")
    assert "Demo tool (completed)" in output
    assert "end_turn" in output
