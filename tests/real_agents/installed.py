"""The real agents, each set up to use the mock model with a scratch home and a made-up key.

They may run only in a network namespace that has nothing but loopback, which `offline.sh` makes.
"""

import base64
import json
import socket
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.real_agents.mock_model import mock_model

PROGRAMS = Path(__file__).parent / "node_modules" / ".bin"
SPEAKERS = [("claude", 1), ("claude", 2), ("gemini", 1), ("codex", 1), ("codex", 2)]

OTHER_MODELS = {"claude": "haiku", "gemini": "gemini-2.5-pro", "codex": "gpt-5.6-luna"}
PIXEL = base64.b64decode("iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC")
"""A PNG of one red pixel."""

CODEX_CONFIG = """
model = "gpt-5.5"
model_provider = "mock"
check_for_update_on_startup = false
tools.update_plan.enabled = true
analytics.enabled = false

[model_providers.mock]
name = "mock"
base_url = "{url}/v1"
env_key = "MOCK_KEY"
wire_api = "responses"
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "privacy": {"usageStatisticsEnabled": False},
    "general": {"enableAutoUpdate": False},
    "tools": {"useRipgrep": False},
}


@dataclass
class RealAgent:
    name: str
    command: list
    env: dict
    folder: Path
    """The folder to open sessions in."""
    asking_mode: str
    """The mode in which it asks before an edit."""

    @property
    def other_model(self):
        """A model that it offers and does not start with."""
        return OTHER_MODELS[self.name]


@contextmanager
def real_agent(name, scratch):
    """Set the agent up in the empty folder `scratch`, and run its model until the block ends."""
    if [interface for _, interface in socket.if_nameindex()] != ["lo"]:
        raise RuntimeError("run this under tests/real_agents/offline.sh, as `nox -s agents` does")
    home, folder = Path(scratch, "home"), Path(scratch, "project")
    folder.mkdir()
    with mock_model(folder) as url:
        command, env, (path, settings), mode = _set_up(name, url)
        (home / path).parent.mkdir(parents=True)
        (home / path).write_text(settings)
        yield RealAgent(name, [str(PROGRAMS / command[0]), *command[1:]], env | {"HOME": str(home)}, folder, mode)


def _set_up(name, url):
    if name == "claude":
        env = {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "made-up",
            "IS_SANDBOX": "1",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "ENABLE_TOOL_SEARCH": "false",
            "CLAUDE_CODE_ENABLE_TODO_TOOLS": "1",
        }
        settings = json.dumps({"permissions": {"defaultMode": "default"}})
        return ["claude-agent-acp"], env, (".claude/settings.json", settings), "default"
    if name == "gemini":
        env = {
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_API_KEY": "made-up",
            "GEMINI_CLI_NO_RELAUNCH": "true",
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        return ["gemini", "--acp"], env, (".gemini/settings.json", json.dumps(GEMINI_SETTINGS)), "default"
    env = {"MOCK_KEY": "made-up", "NO_BROWSER": "1"}
    return ["codex-acp"], env, (".codex/config.toml", CODEX_CONFIG.format(url=url)), "read-only"
