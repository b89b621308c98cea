"""A scripted model that speaks Anthropic Messages, OpenAI Responses and Gemini generateContent.

Each request that offers tools takes the next step. The last step repeats. Requests without tools (titles,
routing) get "ok". A step has one of:
  {"say": TEXT}                     {"tool": NAME, "args": {...}}     {"fail": "429"}  (see FAILURES)
  {"shell": CMD}   {"read": FILE}   {"write": FILE, "text": T}        {"edit": FILE, "old": A, "new": B}
  {"mcp": TOOL, "args": {...}}      a tool of the server named "harness"
and may have "meanwhile": CMD, which runs outside the host before the reply, and "only": [HOST, ...].
A FILE may have `*` for the name of a folder that is made during the run.
"""

import glob
import json
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
Tool = tuple[str, Any]
Reply = Json | list[Json]
Headers = dict[str, str]
Failure = tuple[int, Headers, Json]
Api = Callable[[int, Json, str | None, Tool | None], Reply]


def call(host: str, step: Json, cwd: str) -> Tool:
    """The step as a (tool, arguments) pair of this host."""
    if "tool" in step:
        return step["tool"], step.get("args", {})
    if "mcp" in step:
        prefix = {
            "claude": "mcp__harness__",
            "codex": "mcp__harness.",
            "gemini": "mcp_harness_",
            "opencode": "harness_",
        }
        return prefix[host] + step["mcp"], step.get("args", {})
    if "shell" in step:
        if host == "codex":
            return "exec_command", {"cmd": step["shell"], "yield_time_ms": 30000}
        tool = {"claude": "Bash", "gemini": "run_shell_command", "opencode": "bash"}[host]
        return tool, {"command": step["shell"], "description": "A step"}
    kind = next(kind for kind in ("read", "write", "edit") if kind in step)
    name, text, old, new = step[kind], step.get("text", ""), step.get("old"), step.get("new")
    name = glob.glob(name)[0] if "*" in name else name
    if host == "codex":
        if kind == "read":
            return "exec_command", {"cmd": f"cat {name}"}
        body = f"*** Add File: {name}\n+{text}" if kind == "write" else f"*** Update File: {name}\n@@\n-{old}\n+{new}"
        return "apply_patch", f"*** Begin Patch\n{body}\n*** End Patch\n"
    tools, keys = {
        "claude": (("Read", "Write", "Edit"), ("file_path", "old_string", "new_string")),
        "gemini": (("read_file", "write_file", "replace"), ("file_path", "old_string", "new_string")),
        "opencode": (("read", "write", "edit"), ("filePath", "oldString", "newString")),
    }[host]
    inputs: dict[str, Json] = {"read": {}, "write": {"content": text + "\n"}, "edit": {keys[1]: old, keys[2]: new}}
    more = inputs[kind]
    if (host, kind) == ("gemini", "edit"):
        more["instruction"] = "A step"
    path = name if name.startswith("/") else f"{cwd}/{name}"
    return tools[("read", "write", "edit").index(kind)], {keys[0]: path, **more}


def anthropic(n: int, request: Json, text: str | None, tool: Tool | None) -> Reply:
    usage = {"input_tokens": 1000, "output_tokens": 1, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 0}
    block: Json = {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": text}
    if tool:
        block = {"type": "tool_use", "id": f"toolu_{n}", "name": tool[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(tool[1])}
    message = {
        "id": f"msg_{n}",
        "type": "message",
        "role": "assistant",
        "model": request["model"],
        "content": [],
        "usage": usage,
    }
    stop = {"stop_reason": "tool_use" if tool else "end_turn"}
    if not request.get("stream"):
        return {**message, **stop, "content": [{**block, "input": tool[1]} if tool else {**block, "text": text}]}
    return [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 50}},
        {"type": "message_stop"},
    ]


def openai(n: int, request: Json, text: str | None, tool: Tool | None) -> Reply:
    item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}
    if tool and tool[0] != "exec" and "collaboration" not in tool[0] and "tools" not in request:
        # Codex's newer models have one tool, which runs JavaScript that calls the others.
        tool = "exec", f"text(await tools.{tool[0].replace('.', '__')}({json.dumps(tool[1])}))"
    if tool:
        space, _, name = tool[0].rpartition(".")
        item = {"call_id": f"call_{n}", "name": name, **({"namespace": space} if space else {})}
        if isinstance(tool[1], str):
            item.update(type="custom_tool_call", input=tool[1])
        else:
            item.update(type="function_call", arguments=json.dumps(tool[1]))
    usage = {
        "input_tokens": 1200,
        "input_tokens_details": {"cached_tokens": 200},
        "output_tokens": 50,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": 1250,
    }
    return [
        {"type": "response.created", "response": {"id": f"resp_{n}"}},
        {"type": "response.output_item.done", "item": {"id": f"item_{n}", **item}},
        {"type": "response.completed", "response": {"id": f"resp_{n}", "usage": usage}},
    ]


def gemini(n: int, request: Json, text: str | None, tool: Tool | None) -> Reply:
    part = {"functionCall": {"name": tool[0], "args": tool[1]}} if tool else {"text": text}
    usage = {
        "promptTokenCount": 1200,
        "cachedContentTokenCount": 200,
        "candidatesTokenCount": 50,
        "totalTokenCount": 1250,
    }
    reply = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": usage,
    }
    return [reply] if request["stream"] else reply


def anthropic_error(status: int, kind: str, message: str, headers: Headers | None = None) -> Failure:
    return status, headers or {}, {"type": "error", "error": {"type": kind, "message": message}}


def openai_error(
    status: int, kind: str, code: str | None, message: str, headers: Headers | None = None, **more: Any
) -> Failure:
    return status, headers or {}, {"error": {"type": kind, "code": code, "message": message, **more}}


def gemini_error(status: int, kind: str, message: str, *details: Json, headers: Headers | None = None) -> Failure:
    return (
        status,
        headers or {},
        {"error": {"code": status, "status": kind, "message": message, "details": list(details)}},
    )


RPC, SOON, LATER = "type.googleapis.com/google.rpc.", {"retry-after": "3"}, {"retry-after": "3600"}
# These bodies are written from the vendors' documented shapes, not captured from their servers.
FAILURES: dict[Api, dict[str, Failure]] = {
    anthropic: {
        "429": anthropic_error(429, "rate_limit_error", "This request would exceed your rate limit.", SOON),
        "429-long": anthropic_error(429, "rate_limit_error", "This request would exceed your rate limit.", LATER),
        "quota": anthropic_error(
            400, "invalid_request_error", "Your credit balance is too low to access the Anthropic API."
        ),
        "usage-limit": anthropic_error(
            400,
            "invalid_request_error",
            "You have reached your specified API usage limits. You will regain access on 2030-01-01 at 00:00 UTC.",
        ),
        "plan-limit": anthropic_error(
            429,
            "rate_limit_error",
            "This request would exceed your account's rate limit.",
            {
                **LATER,
                "anthropic-ratelimit-unified-status": "rejected",
                "anthropic-ratelimit-unified-reset": "1893456000",
                "anthropic-ratelimit-unified-representative-claim": "five_hour",
            },
        ),
        "401": anthropic_error(401, "authentication_error", "invalid x-api-key"),
        "500": anthropic_error(500, "api_error", "Internal server error"),
        "529": anthropic_error(529, "overloaded_error", "Overloaded"),
    },
    openai: {
        "429": openai_error(429, "tokens", "rate_limit_exceeded", "Rate limit reached. Please try again in 3s.", SOON),
        "429-long": openai_error(
            429, "tokens", "rate_limit_exceeded", "Rate limit reached. Please try again in 3600s.", LATER
        ),
        "quota": openai_error(429, "insufficient_quota", "insufficient_quota", "You exceeded your current quota."),
        "usage-limit": openai_error(
            429, "usage_limit_reached", None, "The usage limit has been reached", plan_type="plus", resets_at=1893456000
        ),
        "401": openai_error(401, "invalid_request_error", "invalid_api_key", "Incorrect API key provided."),
        "500": openai_error(500, "server_error", None, "The server had an error while processing your request."),
        "529": openai_error(503, "server_error", "server_is_overloaded", "The server is overloaded."),
    },
    gemini: {
        "429": gemini_error(
            429,
            "RESOURCE_EXHAUSTED",
            "Resource has been exhausted.",
            {"@type": RPC + "RetryInfo", "retryDelay": "3s"},
            headers=SOON,
        ),
        "429-long": gemini_error(
            429,
            "RESOURCE_EXHAUSTED",
            "Resource has been exhausted.",
            {"@type": RPC + "RetryInfo", "retryDelay": "3600s"},
            headers=LATER,
        ),
        "quota": gemini_error(
            429,
            "RESOURCE_EXHAUSTED",
            "You exceeded your current quota.",
            {"@type": RPC + "QuotaFailure", "violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]},
        ),
        "401": gemini_error(401, "UNAUTHENTICATED", "Request had invalid authentication credentials."),
        "bad-key": gemini_error(
            400,
            "INVALID_ARGUMENT",
            "API key not valid. Please pass a valid API key.",
            {"@type": RPC + "ErrorInfo", "reason": "API_KEY_INVALID"},
        ),
        "500": gemini_error(500, "INTERNAL", "An internal error has occurred."),
        "529": gemini_error(503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
    },
}

APIS: dict[str, Api] = {"/messages": anthropic, "/responses": openai, "enerateContent": gemini}


def results(value: Any) -> list[Any]:
    """Every tool result in a request, oldest first: what the model was told."""
    if isinstance(value, list):
        return [found for part in value for found in results(part)]
    if not isinstance(value, dict):
        return []
    if value.get("type") in ("tool_result", "function_call_output", "custom_tool_call_output", "tool_search_output"):
        return [value.get("content") or value.get("output") or value.get("tools")]
    if "functionResponse" in value:
        return [value["functionResponse"]["response"]]
    return results(list(value.values()))


def texts(value: Any) -> list[str]:
    """Every string in a request."""
    if isinstance(value, (list, dict)):
        return [text for part in (value.values() if isinstance(value, dict) else value) for text in texts(part)]
    return [value] if isinstance(value, str) else []


class Model(ThreadingHTTPServer):
    """Serves on loopback from the moment that it is made. `shell` runs a step's `meanwhile`."""

    def __init__(self, host: str, steps: list[Json], cwd: str, shell: Callable[[str], str]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.host = host
        self.steps = [step for step in steps if host in step.get("only", [host])]
        self.cwd = cwd
        self.shell = shell
        self.lock = threading.Lock()
        self.requests: list[Json] = []
        self.start = time.time()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, path: str, request: Json) -> tuple[int, Headers, Reply]:
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        if api is None:
            return 404, {}, {}
        request.setdefault("stream", "stream" in path)
        offers_tools = any(part.get("tools") for part in [request, *request.get("input", [])])
        is_turn = offers_tools and "format" not in request.get("text", {})
        with self.lock:
            number = len(self.requests)
            turns = sum(seen["turn"] for seen in self.requests)
            step = self.steps[min(turns, len(self.steps) - 1)] if is_turn else {"say": "ok"}
            record: Json = {"at": round(time.time() - self.start, 1), "turn": is_turn, "step": step, "body": request}
            self.requests.append(record)
        if "meanwhile" in step:
            record["meanwhile"] = self.shell(step["meanwhile"])
        if "fail" in step:
            return FAILURES[api][step["fail"]]
        tool = None if "say" in step else call(self.host, step, self.cwd)
        return 200, {}, api(number, request, step.get("say"), tool)


class Handler(BaseHTTPRequestHandler):
    server: Model

    def do_GET(self) -> None:
        self.send(404, {}, {})

    do_HEAD = do_GET

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.send(*self.server.answer(self.path.split("?")[0], request))

    def send(self, status: int, headers: Headers, body: Reply) -> None:
        kind, text = "application/json", json.dumps(body)
        if isinstance(body, list):
            kind, text = "text/event-stream", "".join(map(server_sent_event, body))
        try:
            self.send_response(status)
            for name, value in {**headers, "content-type": kind, "content-length": str(len(text))}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(text.encode())
        except OSError:
            pass  # The host was stopped.

    def log_message(self, format: str, *args: Any) -> None:
        pass


def server_sent_event(event: Json) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
