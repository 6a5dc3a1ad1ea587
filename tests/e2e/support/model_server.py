#!/usr/bin/env python3
"""Scripted model server for driving real coding-agent CLIs offline.

One loopback port speaks three APIs (Anthropic Messages, OpenAI Responses, OpenAI chat
completions), either directly over plain HTTP or, with --ca-dir, as a CONNECT proxy that
terminates TLS with a throw-away CA, or, with --tls HOST as well, as that host's own
HTTPS server (point `network.connect_to` at it). It never forwards anything.
Needs only the standard library, plus the `openssl` command for --ca-dir.

    model_server.py [--port N] [--log requests.jsonl] [--ca-dir DIR] [--key KEY] ... (see --help)

Prints the port on the first line of stdout. The script is written in the prompt, so the
server keeps no state. Directives in the newest user message that has any are run in order:

    @@write PATH TEXT@@   create a file with the agent's own edit tool (Claude Code: Write;
                          Codex: apply_patch; Aider: a SEARCH/REPLACE block, which
                          appends if the file exists)
    @@run COMMAND@@       run a shell command (Aider: only suggests it)
    @@tool NAME JSON@@    call any tool by name with these arguments (not Aider)
    @@fail STATUS@@       answer with that HTTP error, every time

The closing text is "done turns=N", N being the number of scripted user messages in the
request, so "done turns=2" proves that a follow-up carried the earlier conversation.
"""
import argparse
import itertools
import json
import re
import ssl
import subprocess
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DIRECTIVE = re.compile(r"@@(write|run|tool|fail) (.*?)@@", re.DOTALL)
TOKENS_IN, TOKENS_OUT = 100, 20


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:12]}"


# --- The script -------------------------------------------------------------------------


def blocks(message):
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def count_tool_results(message):
    if message.get("type", "").endswith("_call_output"):
        return 1
    return sum(block.get("type") == "tool_result" for block in blocks(message))


def read_script(messages):
    """Return (steps still to do, closing text) for a conversation in any of the APIs."""
    steps, turns = [], 0
    for message in messages:
        steps = steps[count_tool_results(message):]
        if message.get("role") == "user":
            for block in blocks(message):
                if found := DIRECTIVE.findall(block.get("text", "")):
                    steps, turns = found, turns + 1
    return steps, f"done turns={turns}"


# --- The three APIs: each yields the events of one streamed answer ----------------------


def anthropic_events(request, steps, closing):
    if steps and request.get("tools"):
        verb, rest = steps[0]
        head, _, tail = rest.partition(" ")
        if verb == "write":
            name, arguments = "Write", json.dumps({"file_path": head, "content": tail + "\n"})
        elif verb == "run":
            name, arguments = "Bash", json.dumps({"command": rest, "description": "Scripted"})
        else:
            name, arguments = head, tail
        block = {"type": "tool_use", "id": new_id("toolu"), "name": name, "input": {}}
        delta, stop = {"type": "input_json_delta", "partial_json": arguments}, "tool_use"
    else:
        block = {"type": "text", "text": ""}
        delta, stop = {"type": "text_delta", "text": closing}, "end_turn"
    yield {"type": "message_start", "message": {
        "id": new_id("msg"), "type": "message", "role": "assistant", "content": [],
        "model": request.get("model"), "stop_reason": None,
        "usage": {"input_tokens": TOKENS_IN, "output_tokens": 1}}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": stop},
           "usage": {"output_tokens": TOKENS_OUT}}
    yield {"type": "message_stop"}


def uses_code_mode(request):
    """Newer Codex models get one `exec` tool that runs JavaScript calling the other tools."""
    tools = list(request.get("tools") or [])
    for item in request["input"]:
        for namespace in item.get("tools", []):
            tools += namespace.get("tools", [])
    return any(tool.get("name") == "exec" for tool in tools)


def responses_events(request, steps, closing):
    if steps:
        verb, rest = steps[0]
        head, _, tail = rest.partition(" ")
        if verb == "write":
            name = "apply_patch"
            argument = f"*** Begin Patch\n*** Add File: {head}\n+{tail}\n*** End Patch\n"
        elif verb == "run":
            name, argument = "exec_command", {"cmd": rest}
        else:
            name, argument = head, json.loads(tail)
        if uses_code_mode(request):
            name, argument = "exec", f"text(await tools.{name}({json.dumps(argument)}));"
        if isinstance(argument, str):
            item = {"type": "custom_tool_call", "name": name, "input": argument}
        else:
            item = {"type": "function_call", "name": name, "arguments": json.dumps(argument)}
        item["call_id"] = new_id("call")
    else:
        item = {"type": "message", "role": "assistant", "id": new_id("msg"),
                "content": [{"type": "output_text", "text": closing}]}
    response_id = new_id("resp")
    yield {"type": "response.created", "response": {"id": response_id}}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": {"id": response_id, "usage": {
        "input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT,
        "total_tokens": TOKENS_IN + TOKENS_OUT}}}


def aider_text(steps, closing):
    """Aider has no tool calls: edits and commands are fenced blocks in the reply."""
    parts = [closing]
    for verb, rest in steps:
        path, _, text = rest.partition(" ")
        if verb == "write":
            parts.append(f"{path}\n```\n<<<<<<< SEARCH\n=======\n{text}\n>>>>>>> REPLACE\n```")
        elif verb == "run":
            parts.append(f"```bash\n{rest}\n```")
    return "\n\n".join(parts) + "\n"


def chat_completion(request, kind, choice):
    return {"id": new_id("chatcmpl"), "object": kind, "created": int(time.time()),
            "model": request.get("model"), "choices": [{"index": 0, **choice}],
            "usage": {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT,
                      "total_tokens": TOKENS_IN + TOKENS_OUT}}


def chat_events(request, text):
    kind = "chat.completion.chunk"
    first = {"delta": {"role": "assistant", "content": text}}
    for choice in first, {"delta": {}, "finish_reason": "stop"}:
        yield chat_completion(request, kind, choice) | {"usage": None}
    if (request.get("stream_options") or {}).get("include_usage"):
        yield chat_completion(request, kind, {}) | {"choices": []}
    yield "[DONE]"


def anthropic_message(request, text):
    return {"id": new_id("msg"), "type": "message", "role": "assistant",
            "model": request.get("model"), "stop_reason": "end_turn",
            "content": [{"type": "text", "text": text}],
            "usage": {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT}}


# --- Throw-away CA ----------------------------------------------------------------------


class Authority:
    """Writes DIR/ca.pem for clients to trust, and signs one leaf per host on demand."""

    def __init__(self, directory):
        self.directory, self.contexts, self.lock = directory, {}, threading.Lock()
        directory.mkdir(parents=True, exist_ok=True)
        self.issue("ca", "/CN=throw-away test CA", "-addext", "keyUsage=critical,keyCertSign")

    def issue(self, name, subject, *extra):
        subprocess.run(
            ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
             "-nodes", "-days", "2", "-subj", subject,
             "-keyout", f"{name}.key", "-out", f"{name}.pem", *extra],
            cwd=self.directory, check=True, capture_output=True)

    def context(self, host):
        with self.lock:
            if host not in self.contexts:
                name = f"leaf{len(self.contexts)}"
                self.issue(name, "/CN=leaf", "-CA", "ca.pem", "-CAkey", "ca.key",
                           "-addext", f"subjectAltName=DNS:{host}",
                           "-addext", "basicConstraints=critical,CA:FALSE",
                           "-addext", "extendedKeyUsage=serverAuth")
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(self.directory / f"{name}.pem",
                                        self.directory / f"{name}.key")
                self.contexts[host] = context
            return self.contexts[host]


# --- HTTP -------------------------------------------------------------------------------


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    options = authority = None  # set by main()
    log_lock, body_numbers = threading.Lock(), itertools.count(1)

    def log_message(self, *_):
        pass

    def record(self, **fields):
        if self.options.log:
            entry = {"time": round(time.time(), 3), "method": self.command, "path": self.path,
                     "headers": {k.lower(): v for k, v in self.headers.items()}, **fields}
            with self.log_lock, open(self.options.log, "a") as log:
                log.write(json.dumps(entry) + "\n")

    def reply(self, status, body, content_type="application/json"):
        self.record(status=status)
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(data)))
        if status >= 400 and self.options.no_retry:
            self.send_header("x-should-retry", "false")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def fail(self, status):
        kind = {401: "authentication_error", 429: "rate_limit_error"}.get(status, "api_error")
        self.reply(status, {"type": "error",
                            "error": {"type": kind, "message": f"scripted {status}"}})

    def stream(self, events):
        lines = []
        for event in events:
            if isinstance(event, dict) and "type" in event:
                lines.append(f"event: {event['type']}\n")
            lines.append(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n")
        self.reply(200, "".join(lines), "text/event-stream")

    def read_body(self):
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline().split(b";")[0], 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return body

    def do_CONNECT(self):
        host = self.path.rpartition(":")[0]
        allowed = not self.options.allow or host in self.options.allow
        if not (self.authority and allowed and re.fullmatch(r"[A-Za-z0-9.-]+", host)):
            return self.fail(403)
        context = self.authority.context(host)
        self.record(status=200)
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        try:
            with context.wrap_socket(self.connection, server_side=True) as tunnel:
                Handler(tunnel, self.client_address, self.server)
        except OSError as error:
            self.record(tunnel_error=str(error))

    def do_GET(self):
        self.read_body()
        if self.path.endswith("/hello"):  # Claude Code's first-run connectivity check
            return self.reply(200, {})
        if self.path == "/headers":  # as a server that quotes a request does
            return self.reply(200, dict(self.headers))
        if self.path == "/api/claude_code/settings" and self.options.ca_dir:
            policy = self.options.ca_dir / "policy.json"  # an organisation's managed settings
            if policy.exists():
                settings = json.loads(policy.read_text())
                return self.reply(200, {"uuid": "1", "checksum": "1", "settings": settings})
        # 426 makes Codex fall back from WebSocket to HTTP at once; other codes cause retries.
        self.fail(self.options.upgrade_status if self.headers.get("Upgrade") else 404)

    do_HEAD = do_PUT = do_GET

    def do_POST(self):
        body, path = self.read_body(), self.path.partition("?")[0]
        if self.options.bodies:
            self.options.bodies.mkdir(parents=True, exist_ok=True)
            (self.options.bodies / f"{next(self.body_numbers):04}.json").write_bytes(body)
        key = self.headers.get("x-api-key") or self.headers.get("Authorization", "")
        is_refused = self.options.key and key.removeprefix("Bearer ") != self.options.key
        if is_refused and path.startswith("/model/"):  # as Bedrock does
            return self.fail(403)
        if not path.endswith(("/v1/messages", "/responses", "/chat/completions")):
            return self.fail(404)
        if is_refused:
            return self.fail(401)
        if self.headers.get("Content-Encoding"):
            return self.fail(415)

        request = json.loads(body)
        steps, closing = read_script(request.get("messages") or request.get("input") or [])
        if steps and steps[0][0] == "fail":
            return self.fail(int(steps[0][1]))
        if path.endswith("/responses"):
            return self.stream(responses_events(request, steps, closing))

        text = closing if request.get("tools") else aider_text(steps, closing)
        if path.endswith("/v1/messages"):
            if request.get("stream"):
                return self.stream(anthropic_events(request, steps, text))
            return self.reply(200, anthropic_message(request, text))
        if request.get("stream"):
            return self.stream(chat_events(request, text))
        self.reply(200, chat_completion(request, "chat.completion", {
            "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    parser.add_argument("--log", type=Path, help="append one JSON line per request")
    parser.add_argument("--bodies", type=Path, help="save each POST body in this folder")
    parser.add_argument("--ca-dir", type=Path, help="accept CONNECT; writes DIR/ca.pem")
    parser.add_argument("--tls", metavar="HOST", help="serve HTTPS as HOST; needs --ca-dir")
    parser.add_argument("--allow", action="append", help="refuse CONNECT to other hosts (403)")
    parser.add_argument("--key", help="answer 401 unless the request carries this key")
    parser.add_argument("--no-retry", action="store_true",
                        help="mark errors with x-should-retry: false")
    parser.add_argument("--upgrade-status", type=int, default=426,
                        help="status with which WebSocket upgrades are refused")
    Handler.options = options = parser.parse_args()
    if options.ca_dir:
        Handler.authority = Authority(options.ca_dir)
    server = ThreadingHTTPServer(("127.0.0.1", options.port), Handler)
    if options.tls:
        server.socket = Handler.authority.context(options.tls).wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False)
    print(server.server_port, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
