import json
import os
import sys

import click
import pytest

from acpgen.cli.run._mcp_config import read_mcp_servers
from tests.cli.test_run import SHOWCASE, run

CONFIG = {
    "mcpServers": {
        "local": {"command": sys.executable, "args": ["é", 8080], "env": {"KEY": "${MCP_TEST_KEY}"}},
        "remote": {"url": "https://example.com/mcp", "headers": {"X-Team": "${MCP_TEST_UNSET:-none}"}},
        "off": {"command": "no-such-server", "disabled": True},
    }
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("MCP_TEST_KEY", "a-secret")

    def read(content, local=True):
        (path := tmp_path / "mcp.json").write_bytes(
            content if isinstance(content, bytes) else json.dumps(content).encode()
        )
        return read_mcp_servers([path], local=local)

    return read


@pytest.mark.parametrize("protocol", "12")
def test_the_agent_gets_the_servers(tmp_path, protocol):
    (path := tmp_path / "mcp.json").write_text(json.dumps(CONFIG))
    code, out, err = run("servers", "--protocol", protocol, "--mcp-config", path, *SHOWCASE, MCP_TEST_KEY="a-secret")
    assert (code, err) == (0, "")
    local, remote = json.loads(out)
    assert (local["args"], local["env"]) == (["é", "8080"], [{"name": "KEY", "value": "a-secret"}])
    assert (remote["type"], remote["headers"]) == ("http", [{"name": "X-Team", "value": "none"}])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_file_may_be_as_users_save_it(read, encoding):
    saved = json.dumps(CONFIG, indent=2, ensure_ascii=False).replace("\n", "\r\n\r\n")
    assert read(saved.encode(encoding)) == read(CONFIG)


def test_a_command_is_looked_up_only_for_an_agent_on_this_machine(read, monkeypatch):
    folder, name = os.path.split(sys.executable)
    monkeypatch.setenv("PATH", folder)
    config = {"servers": {"a": {"command": name}}}
    assert [read(config, local)[0]["command"] for local in (True, False)] == [sys.executable, name]


@pytest.mark.parametrize(
    ("server", "kind"),
    [
        ({"url": "https://a/sse"}, "sse"),
        ({"httpUrl": "https://a"}, "http"),
        ({"type": "streamable-http", "url": "u"}, "http"),
    ],
)
def test_other_tools_spellings(read, server, kind):
    assert read({"mcpServers": {"a": server}})[0]["type"] == kind


def test_a_member_that_cannot_be_passed_on_is_named(read, capsys):
    read({"mcpServers": {"a": {"url": "https://a", "cwd": "/"}}})
    assert "cannot pass on 'cwd'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"mcpServers": {\n// a-secret\n}}', "line 2.*no comments"),
        (b'{"mcpServers": {"a": {}, "a": {}}}', "'a' is given twice"),
        (b'{"mcpServers": "\xe9"}', "not UTF-8"),
        ({"a": {"command": "x"}}, 'one object "mcpServers"'),
        ({"mcpServers": {"a": {}}}, "server 'a'.*either"),
        ({"mcpServers": {"a": {"command": "x", "args": "a-secret"}}}, r"server 'a'.*\$.args"),
        ({"mcpServers": {"a": {"command": "no-such --key a-secret"}}}, "'no-such' is not found"),
        ({"mcpServers": {"a": {"type": "stdio", "url": "a-secret"}}}, '"type" must be'),
        ({"mcpServers": {"a": {"url": "${MCP_TEST_UNSET}"}}}, "'MCP_TEST_UNSET' is not set"),
    ],
)
def test_a_mistake_is_named_and_no_value_is_quoted(read, content, message):
    with pytest.raises(click.ClickException, match=message) as caught:
        read(content)
    assert "a-secret" not in caught.value.message
