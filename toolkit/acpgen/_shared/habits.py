"""What particular agents and editors do outside the specification. A row can go when its peers are mended.

Most habits are harmless to allow for with any peer, so their rows only record who has them, and a comment beside the
code that allows for one says why. A row with `only` is looked up at run time, since its remedy would be wrong
for other peers.
"""

from typing import NamedTuple


class Habit(NamedTuple):
    peers: str
    """Who has been seen to do it."""
    does: str
    only: tuple[str, ...] = ()
    """The names that those peers give in the handshake."""


ECHOES_THE_VERSION = Habit("the official Python and Rust examples", "answers in v1 with whatever version was asked")
LOGS_TO_STDOUT = Habit("some agents", "writes JSON log lines, with an `id`, among its messages")
ERROR_STOP_REASON = Habit("some v1 agents", "ends a failed v1 turn with the stop reason `error`")
TURN_USAGE = Habit("Claude, Codex, Gemini", "adds the unstable `usage` to the end of a turn")
USAGE_IN_META = Habit("earlier Gemini", 'gives the tokens of a turn only as `_meta["quota"]["token_count"]`')
TEXT_AFTER_THE_END = Habit("OpenCode", "sends a turn's last chunks after its result", only=("OpenCode", "opencode"))
MODELS = Habit("Gemini", "lists `models` beside `modes`, and takes `session/set_model`")
TERMINAL_IN_META = Habit("Claude, Codex", "reports a command's output and exit in the `_meta` of its tool call")
TERMINAL_OUTPUT_IS_WHOLE = Habit(
    "Claude",
    "sends all of the output so far as `terminal_output`, where others send a part",
    only=("@agentclientprotocol/claude-agent-acp",),
)
FRAGMENT_DIFFS = Habit(
    "Claude, Codex",
    "gives a part of a file as a diff's old text, and at most the part's line as a location",
    only=("@agentclientprotocol/claude-agent-acp", "@agentclientprotocol/codex-acp"),
)
WHOLE_FILE_DIFFS = Habit("Gemini", "always gives the whole file, final line feed or not", only=("gemini-cli",))
SIGN_IN_IN_META = Habit("Amp, Copilot, Kimi", 'gives its sign-in command only as `_meta["terminal-auth"]`')
REPEATS_THE_PROMPT = Habit("some v1 agents", "sends the prompt back as user message chunks")
REUSED_IDS = Habit("Copilot", "gives different tool calls the same id")
EMPTY_INPUT_IN_PERMISSION = Habit("OpenCode", "asks permission with an empty `rawInput` after it sent the real one")
UNDECLARED_MCP_SERVERS = Habit("Zed", "lists MCP servers of a kind that the agent did not declare")
ASKS_FOR_2_IN_V1 = Habit("some clients", "asks for version 2 with only v1's members")
SHELL_LINE = Habit("CodeBuddy, Devin, Droid", "puts a whole shell line in the `command` of `terminal/create`")
DROPS_MEDIA_BESIDE_FILES = Habit(
    "Gemini 0.72", "leaves images and audio out of a prompt that also has a resource", only=("gemini-cli",)
)
FAILS_ON_MISSING_FILE = Habit(
    "Gemini 0.72", "reads a file before it creates it, and gives up at any error", only=("gemini-cli",)
)
DROPS_EARLY_UPDATES = Habit(
    "CodeCompanion, Zed", "drops the commands that come right behind the `session/new` response", only=("zed",)
)
ASKS_FOR_SIGN_IN_IN_META = Habit(
    "the ACP Registry's check, Zed", 'asks for a sign-in command by `_meta["terminal-auth"]`'
)
