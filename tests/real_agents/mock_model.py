"""A model on loopback that answers the Anthropic Messages, Gemini and OpenAI Responses APIs from `scripts`."""

import json
import threading
import time
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.real_agents.scripts import Conversation, reply

INPUT_TOKENS, OUTPUT_TOKENS = 120, 30


@contextmanager
def mock_model(folder):
    """Serve until the block ends, and give the URL. The model's tool calls name files in `folder`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder = folder
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def pieces(kind, text):
    """A block as a model streams it."""
    if kind == "endless":
        for count in range(1200):
            yield f"tick{count} "
            time.sleep(0.1)  # This is the model's pace. The client ends the loop, by hanging up.
    else:
        yield from (text[: len(text) // 2], text[len(text) // 2 :])


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_HEAD(self):
        self.answer({})

    def do_GET(self):
        self.answer({"error": "not found"}, 404)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "{}")
        with suppress(ConnectionError):
            if "count_tokens" in self.path or "countTokens" in self.path:
                self.answer({"input_tokens": 10, "totalTokens": 10})
            elif "/messages" in self.path:
                self.anthropic(body)
            elif "generatecontent" in self.path.lower():
                self.gemini(body)
            elif "/responses" in self.path:
                self.openai(body)
            else:
                self.do_GET()

    def answer(self, value, status=200):
        data = json.dumps(value).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def start_stream(self):
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()

    def event(self, **members):
        name = f"event: {members['type']}\n" if "type" in members else ""
        self.wfile.write(f"{name}data: {json.dumps(members)}\n\n".encode())

    def anthropic(self, body):
        asked = Conversation(body["model"], {tool["name"] for tool in body.get("tools", [])})
        for content in [message["content"] for message in body["messages"] if message["role"] == "user"]:
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                kind = {"text": "user", "tool_result": "result"}.get(block["type"], block["type"])
                asked.events.append((kind, block.get("text") or json.dumps(block.get("content"))))
        message = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": asked.model}
        message |= {"content": [], "stop_reason": None, "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1}}
        if not body.get("stream"):
            self.answer(message | {"content": [{"type": "text", "text": "Mock title"}], "stop_reason": "end_turn"})
            return
        self.start_stream()
        self.event(type="message_start", message=message)
        for index, (kind, value) in enumerate(reply(asked, self.server.folder)):
            if kind == "tool":
                block = {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex[:20]}", "name": value[0], "input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(value[1])}]
            elif kind == "think":
                block = {"type": "thinking", "thinking": "", "signature": ""}
                deltas = [
                    {"type": "thinking_delta", "thinking": value},
                    {"type": "signature_delta", "signature": "c2ln"},
                ]
            else:
                block = {"type": "text", "text": ""}
                deltas = ({"type": "text_delta", "text": piece} for piece in pieces(kind, value))
            self.event(type="content_block_start", index=index, content_block=block)
            for delta in deltas:
                self.event(type="content_block_delta", index=index, delta=delta)
            self.event(type="content_block_stop", index=index)
        ending = {"stop_reason": "tool_use" if kind == "tool" else "end_turn"}
        self.event(type="message_delta", delta=ending, usage={"output_tokens": OUTPUT_TOKENS})
        self.event(type="message_stop")

    def gemini(self, body):
        def candidate(part, **more):
            usage = {"promptTokenCount": INPUT_TOKENS, "candidatesTokenCount": OUTPUT_TOKENS}
            return {
                "candidates": [{"content": {"role": "model", "parts": [part]}, "index": 0, **more}],
                "usageMetadata": usage | {"totalTokenCount": INPUT_TOKENS + OUTPUT_TOKENS},
            }

        if "stream" not in self.path:
            # Gemini asks a small model which model to use, and who speaks next.
            verdict = {"complexity_reasoning": "x", "complexity_score": 10, "reasoning": "x", "model_choice": "flash"}
            self.answer(candidate({"text": json.dumps(verdict | {"next_speaker": "user"})}, finishReason="STOP"))
            return
        tools = {each["name"] for tool in body.get("tools", []) for each in tool.get("functionDeclarations", [])}
        asked = Conversation(self.path.split("/")[-1].split(":")[0], tools)
        for part in [part for each in body["contents"] if each.get("role") == "user" for part in each.get("parts", [])]:
            if "functionResponse" in part:
                asked.events.append(("result", json.dumps(part["functionResponse"]["response"])))
            else:
                asked.events.append(("image" if "inlineData" in part else "user", part.get("text", "")))
        self.start_stream()
        for kind, value in reply(asked, self.server.folder):
            if kind == "tool":
                self.event(**candidate({"functionCall": {"name": value[0], "args": value[1]}}))
            elif kind == "think":
                self.event(**candidate({"text": f"**Thinking** {value}", "thought": True}))
            else:
                for piece in pieces(kind, value):
                    self.event(**candidate({"text": piece}))
        self.event(**candidate({"text": ""}, finishReason="STOP"))

    def openai(self, body):
        declared = [*(body.get("tools") or []), *(tool for item in body["input"] for tool in item.get("tools", []))]
        namespaces = {inner["name"]: tool["name"] for tool in declared for inner in tool.get("tools", [])}
        asked = Conversation(body["model"], {tool.get("name", tool["type"]) for tool in declared} | {*namespaces})
        for item in body["input"]:
            for part in item["content"] if item.get("role") == "user" else []:
                asked.events.append(("image" if part["type"] == "input_image" else "user", part.get("text", "")))
            if item.get("type", "").endswith("call_output"):
                asked.events.append(("result", json.dumps(item["output"])))
        response = {"id": f"resp_{uuid.uuid4().hex}"}
        self.start_stream()
        self.event(type="response.created", response=response)
        for index, (kind, value) in enumerate(reply(asked, self.server.folder)):
            self.openai_item(index, kind, value, namespaces)
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        response["usage"] = usage | {"total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
        self.event(type="response.completed", response=response)

    def openai_item(self, index, kind, value, namespaces):
        item_id = uuid.uuid4().hex

        def item(when, **members):
            self.event(type=f"response.output_item.{when}", output_index=index, item={"id": item_id, **members})

        if kind == "tool":
            name, given = value
            call = {"call_id": f"call_{item_id}", "name": name}
            if name == "tool_search":
                item("done", type="tool_search_call", call_id=call["call_id"], execution="client", arguments=given)
            elif isinstance(given, str):
                item("done", type="custom_tool_call", input=given, **call)
            else:
                call |= {"namespace": namespaces[name]} if name in namespaces else {}
                item("done", type="function_call", arguments=json.dumps(given), **call)
        elif kind == "think":
            item("added", type="reasoning", summary=[])
            self.event(type="response.reasoning_summary_text.delta", item_id=item_id, summary_index=0, delta=value)
            item("done", type="reasoning", summary=[{"type": "summary_text", "text": value}])
        else:
            item("added", type="message", role="assistant", content=[])
            for piece in pieces(kind, value):
                self.event(type="response.output_text.delta", item_id=item_id, delta=piece)
            item("done", type="message", role="assistant", content=[{"type": "output_text", "text": value}])
