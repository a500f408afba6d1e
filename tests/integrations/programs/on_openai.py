"""The OpenAI Agents example on a model that plays the steps of one turn after another: its arguments."""

import json
import runpy
import sys
from pathlib import Path

import agents
from agents.testing import ScriptedModel, assistant_message, function_call


class Model(ScriptedModel):
    def stream_response(self, system_instructions, input, *args, **options):
        Path("seen.json").write_text(json.dumps(input))
        return super().stream_response(system_instructions, input, *args, **options)


def step(number, given):
    if isinstance(given, str):
        return [assistant_message(given, item_id=f"message{number}")]
    return [function_call(*given, call_id=f"call{number}")]


agents.set_tracing_disabled(True)
example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "openai_agent.py"))
steps = [step(*each) for each in enumerate(json.loads(sys.argv[1]))]
example["assistant"].model = Model(steps, default_usage=agents.Usage(requests=1, input_tokens=10, output_tokens=2))
example["agent"].run()
