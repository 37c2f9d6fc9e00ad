"""A streaming model server that solves the task `book`, in the four APIs that agent CLIs speak.

usage: scripted_model.py PORT TOOLS_FILE

The name of every tool that a request offers is added to TOOLS_FILE.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

EDIT = {
    "path": "book.go",
    "old_text": "id >= len(b.entries) {",
    "new_text": "id >= len(b.entries) || b.entries[id].voided {",
}


def tools_in(request):
    """Each tool's name, and its namespace if it has one."""
    for tool in request.get("tools", []):
        for inner in (
            tool.get("functionDeclarations") or tool.get("tools") or [tool.get("function", tool)]
        ):
            yield inner.get("name") or inner["type"], tool.get("name") if "tools" in tool else None


def next_call(request):
    history = json.dumps([request.get(field) for field in ("messages", "input", "contents")])
    if "Score: " in history:
        return None
    wanted, arguments = ("submit", {}) if "Edited book.go" in history else ("edit_file", EDIT)
    return next(
        ((name, space, arguments) for name, space in tools_in(request) if name.endswith(wanted)),
        None,
    )


def chat(call):
    function = call and {"name": call[0], "arguments": json.dumps(call[2])}
    delta = (
        {
            "tool_calls": [
                {"index": 0, "id": f"call_{call[0]}", "type": "function", "function": function}
            ]
        }
        if call
        else {"content": "Done."}
    )
    yield {"choices": [{"index": 0, "delta": delta}]}
    yield {
        "choices": [{"index": 0, "delta": {}, "finish_reason": "tool_calls" if call else "stop"}]
    }


def messages(call):
    usage = {"input_tokens": 1, "output_tokens": 1}
    yield {
        "type": "message_start",
        "message": {
            "id": "m",
            "type": "message",
            "role": "assistant",
            "content": [],
            "model": "m",
            "usage": usage,
        },
    }
    block = (
        {"type": "tool_use", "id": f"toolu_{call[0]}", "name": call[0], "input": {}}
        if call
        else {"type": "text", "text": ""}
    )
    delta = (
        {"type": "input_json_delta", "partial_json": json.dumps(call[2])}
        if call
        else {"type": "text_delta", "text": "Done."}
    )
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {
        "type": "message_delta",
        "delta": {"stop_reason": "tool_use" if call else "end_turn"},
        "usage": usage,
    }
    yield {"type": "message_stop"}


def responses(call):
    item = {
        "type": "message",
        "role": "assistant",
        "content": [{"type": "output_text", "text": "Done."}],
    }
    if call:
        item = {
            "type": "function_call",
            "call_id": f"call_{call[0]}",
            "name": call[0],
            "namespace": call[1],
            "arguments": json.dumps(call[2]),
        }
    yield {"type": "response.created", "response": {"id": "r"}}
    yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "r"}}


def gemini(call):
    part = {"functionCall": {"name": call[0], "args": call[2]}} if call else {"text": "Done."}
    yield {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with open(sys.argv[2], "a") as file:
            file.writelines(f"{space or ''}{name}\n" for name, space in tools_in(request))
        apis = {
            "chat/completions": chat,
            "messages": messages,
            "responses": responses,
            "models/": gemini,
        }
        events = next(api for sign, api in apis.items() if sign in self.path)(next_call(request))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
