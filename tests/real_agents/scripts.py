"""What the mock model says, whichever provider's API is used to ask it.

Each `@@step` in the newest prompt that has any is one step, and the model takes them in order:

    @@text          says a fixed sentence           @@read FILE     reads a file
    @@think         thinks a fixed sentence         @@edit FILE     reads it, then turns "hello" into "goodbye"
    @@image         counts the images it was given  @@write FILE    makes a file that holds "fresh"
    @@model         names the model that was asked  @@shell         runs a command that prints "out-42"
    @@recall        repeats each earlier @@note     @@plan          makes a plan
    @@note WORD     says nothing                    @@child         has a subagent run that command
    @@endless       talks until it is cut off       @@add           calls the MCP tool add_numbers with 2 and 3

After its last tool call it says "Result:" and what that tool gave.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import Path

TEXT = "Hello from the mock."
THOUGHT = "Let me think about it."
COMMAND = "echo out-$((6*7))"
STEP = re.compile(r"@@(\w+)(?: +([\w./-]+))?")


@dataclass
class Conversation:
    """A request to the model. Each event is ("user", text), ("image", "") or ("result", a tool's output)."""

    model: str
    tools: set
    events: list = field(default_factory=list)


def reply(conversation, folder):
    """The next message, as blocks: ("text", str), ("think", str), ("endless", "") or ("tool", (name, input))."""
    events = conversation.events
    prompts = [index for index, (kind, text) in enumerate(events) if kind == "user" and STEP.search(text)]
    if not prompts or not conversation.tools:
        return [("text", "Mock title")]  # Agents also ask a model, with no tools, to name the session.
    results = [text for kind, text in events[prompts[-1] :] if kind == "result"]
    messages = [[]]
    for step, argument in STEP.findall(events[prompts[-1]][1]):
        for block in _blocks(step, argument, conversation, folder):
            messages[-1].append(block)
            if block[0] == "tool":
                messages.append([])
    if len(results) < len(messages) - 1:
        return messages[len(results)]
    return [*messages[-1], *[("text", f"Result: {result[:300]}") for result in results[-1:]]] or [("text", "Noted.")]


def _blocks(step, argument, conversation, folder):
    events = conversation.events
    match step:
        case "note":
            return []
        case "text":
            return [("text", TEXT)]
        case "think":
            return [("think", THOUGHT)]
        case "endless":
            return [("endless", "")]
        case "image":
            return [("text", f"I see {sum(kind == 'image' for kind, _ in events)} image(s).")]
        case "model":
            return [("text", f"I am {conversation.model}.")]
        case "recall":
            said = " ".join(text for kind, text in events if kind == "user")
            notes = {word for name, word in STEP.findall(said) if name == "note"}
            return [("text", f"I recall {json.dumps(sorted(notes))}.")]
    steps = ["read", "edit"] if step == "edit" else [step]
    return [_call(each, str(Path(folder, argument)), conversation.tools) for each in steps]


def _call(step, path, tools):
    """The step as a call to whichever of the agent's tools does it."""
    swap = {"file_path": path, "old_string": "hello", "new_string": "goodbye"}
    fresh = {"file_path": path, "content": "fresh\n"}
    run = {"command": COMMAND, "description": "Run it"}
    child = {"description": "Child", "prompt": "@@shell", "subagent_type": "general-purpose"}
    known = {
        "read": {"Read": {"file_path": path}, "read_file": {"file_path": path}, "exec_command": {"cmd": f"cat {path}"}},
        "edit": {
            "Edit": swap,
            "replace": swap | {"instruction": "swap"},
            "apply_patch": f"*** Begin Patch\n*** Update File: {path}\n@@\n-hello\n+goodbye\n*** End Patch\n",
        },
        "write": {
            "Write": fresh,
            "write_file": fresh,
            "apply_patch": f"*** Begin Patch\n*** Add File: {path}\n+fresh\n*** End Patch\n",
        },
        "shell": {"Bash": run, "run_shell_command": run, "exec_command": {"cmd": COMMAND}},
        "plan": {
            "TodoWrite": {"todos": [{"content": "Change it", "status": "pending", "activeForm": "Changing it"}]},
            "TaskCreate": {"subject": "Change it", "description": "Change it"},
            "write_todos": {"todos": [{"description": "Change it", "status": "pending"}]},
            "update_plan": {"plan": [{"step": "Change it", "status": "pending"}]},
        },
        "child": {"Agent": child | {"run_in_background": False}},
        # Codex shows the model an MCP tool only once the model has searched for it.
        "add": {name: {"a": 2, "b": 3} for name in tools if "add_numbers" in name} | {"tool_search": {"query": "add"}},
    }
    for name, given in known[step].items():
        if name in tools:
            return ("tool", (name, given))
    return ("text", f"No tool for {step} among {sorted(tools)}")
