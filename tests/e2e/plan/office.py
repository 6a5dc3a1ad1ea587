"""All that a plan talks to, on loopback: a scripted planner, GitHub, Slack and an SMTP server.

    office.py FOLDER REMOTE KEY

The mail server is aiosmtpd. GitHub and Slack are mocks that follow their API references. REMOTE
is the bare repository behind acme/shop, and the others lie beside it in the same way. A token is
"SERVICE-KEY", and KEY is the mail password.

The first line printed has the ports. The rest is files in FOLDER, each a JSON list:

    replies         what the planner says, in order
    faults-ROUTE    what happens to that route's next requests, in order (see FAULTS)
    members, pulls  Slack's members and GitHub's pull requests
    repositories    what GitHub says of a repository, in place of the usual (see `about`)
    slack, mail     what was delivered
    requests        every HTTP request

The fault "stall" does the work, prints a line and never answers. "hold" does so without the work.
"""
import asyncio
import base64
import email
import email.policy
import json
import re
import socket
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from aiosmtpd.smtp import SMTP, AuthResult

FOLDER, REMOTE, KEY = Path(sys.argv[1]), sys.argv[2], sys.argv[3]
LOCK = threading.RLock()
PAGE = 2  # Both services may return fewer items than were asked for.
ROUTES = {
    ("POST", "/v1/chat/completions"): "planner",
    ("GET", "/github/repos/([^/]+/[^/]+)"): "repository",
    ("GET", "/github/repos/([^/]+/[^/]+)/branches/(.+)"): "get_branch",
    ("GET", "/github/repos/([^/]+/[^/]+)/pulls"): "list_pulls",
    ("POST", "/github/repos/([^/]+/[^/]+)/pulls"): "create_pull",
    ("GET", "/slack/users.list"): "list_users",
    ("POST", "/slack/chat.postMessage"): "post_message",
}


def primary_limit(seconds):
    headers = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + seconds}
    return 403, {"message": "API rate limit exceeded for user ID 1."}, headers


FAULTS = {
    "primary-limit": lambda: primary_limit(0),
    "long-limit": lambda: primary_limit(3000),
    "secondary-limit": lambda: (
        403, {"message": "You have exceeded a secondary rate limit."}, {"retry-after": 0}),
    "forbidden": lambda: (403, {"message": "Resource not accessible by personal access token"}, {}),
    "unreadable": lambda: invalid(code="custom", message="not all refs are readable"),
    "messages_tab_disabled": lambda: slack_error("messages_tab_disabled"),
    "bad-gateway": lambda: (502, {"message": "Server Error"}, {}),
    "nothing-yet": lambda: (200, [], {}),
    "ratelimited": lambda: (429, {"ok": False, "error": "ratelimited"}, {"Retry-After": 0}),
    "internal_error": lambda: slack_error("internal_error"),
    "missing_scope": lambda: slack_error("missing_scope", needed="users:read"),
}


def load(name):
    path = FOLDER / name
    return json.loads(path.read_text()) if path.exists() else []


def save(name, items):
    (FOLDER / "draft").write_text(json.dumps(items))
    (FOLDER / "draft").replace(FOLDER / name)


def append(name, item):
    with LOCK:
        save(name, [*load(name), item])


def pop(name):
    with LOCK:
        if items := load(name):
            save(name, items[1:])
            return items[0]


def route_of(method, path):
    """The route's name, and the parts of the path that it takes."""
    for (wanted, pattern), name in ROUTES.items():
        if wanted == method and (found := re.fullmatch(pattern, path)):
            return name, [unquote(part) for part in found.groups()]
    return None, []


def place(repository):
    return Path(REMOTE).parent.parent / f"{repository}.git"


def about(repository):
    usual = {"full_name": repository, "default_branch": "main", "fork": False,
             "permissions": {"admin": False, "push": True, "pull": True}}
    return usual | next((one for one in load("repositories") if one["full_name"] == repository), {})


def label(pull):
    return pull["head"].get("label", f"acme:{pull['head']['ref']}")


def branch(repository, name):
    command = ["git", "--git-dir", str(place(repository)), "rev-parse", "--verify", "-q", f"refs/heads/{name}"]
    return subprocess.run(command, check=False, capture_output=True, text=True).stdout.strip()


def slack_error(error, **more):
    return 200, {"ok": False, "error": error, **more}, {}


def invalid(**error):
    return 422, {"message": "Validation Failed", "errors": [{"resource": "PullRequest", **error}]}, {}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        arguments = json.loads(body) if body else dict(parse_qsl(url.query))
        route, parts = route_of(self.command, url.path)
        append("requests", {"route": route, "arguments": arguments})
        fault = pop(f"faults-{route}")
        if fault in FAULTS:
            return self.reply(*FAULTS[fault]())
        if fault != "hold":
            answer = self.refusal(url.path.split("/")[1], route, parts) or getattr(self, route)(arguments, *parts)
        if fault in ("stall", "hold"):
            print(route, flush=True)
            self.rfile.read(1)
        elif fault != "hang-up":
            self.reply(*answer)

    do_POST = do_GET

    def reply(self, status, body, headers):
        data = json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(data), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def refusal(self, service, route, parts):
        has_token = self.headers.get("Authorization") == f"Bearer {service}-{KEY}"
        if service == "slack" and not has_token:
            return slack_error("invalid_auth")
        if service == "github" and not self.headers.get("User-Agent"):
            return 403, {"message": "Please make sure your request has a User-Agent header"}, {}
        if service == "github" and not has_token:
            return 401, {"message": "Bad credentials"}, {}
        if route is None or (parts and not place(parts[0]).exists()):
            return 404, {"message": "Not Found"}, {}

    def planner(self, request):
        message = {"role": "assistant", "content": pop("replies") or ""}
        return 200, {
            "id": "chatcmpl-1", "object": "chat.completion", "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120}}, {}

    def repository(self, _, name):
        return 200, about(name), {}

    def get_branch(self, _, repository, name):
        if sha := branch(repository, name):
            return 200, {"name": name, "commit": {"sha": sha}, "protected": False}, {}
        return 404, {"message": "Branch not found"}, {}

    def list_pulls(self, query, repository):
        pulls = [pull for pull in load("pulls")
                 if pull["html_url"].startswith(f"https://github.test/{repository}/")
                 and query.get("head") in (None, label(pull))
                 and query.get("state", "open") in ("all", pull["state"])]
        for pull in pulls:
            if pull["state"] == "open":
                source = pull["head"].get("repo", {}).get("full_name", repository)
                pull["head"]["sha"] = branch(source, pull["head"]["ref"])
        page = int(query.get("page", 1))
        link = f'<https://api.github.test/repositories/1/pulls?page={page + 1}>; rel="next"'
        headers = {"Link": link} if len(pulls) > page * PAGE else {}
        return 200, pulls[(page - 1) * PAGE:page * PAGE], headers

    def create_pull(self, request, repository):
        own_owner, name = repository.split("/")
        owner, _, head = request["head"].rpartition(":")
        owner = owner or own_owner
        source = request.get("head_repo", f"{owner}/{name}")
        is_related = repository in (source, about(source).get("parent", {}).get("full_name"))
        if not is_related or not branch(source, head):
            return invalid(field="head", code="invalid")
        if not branch(repository, request["base"]):
            return invalid(field="base", code="invalid")
        pulls = load("pulls")
        if any(pull["state"] == "open" and label(pull) == f"{owner}:{head}" for pull in pulls):
            return invalid(code="custom", message=f"A pull request already exists for {owner}:{head}.")
        pull = {"html_url": f"https://github.test/{repository}/pull/{len(pulls) + 1}", "state": "open",
                "title": request["title"], "body": request["body"], "draft": request.get("draft", False),
                "base": {"ref": request["base"]},
                "head": {"label": f"{owner}:{head}", "ref": head, "sha": branch(source, head),
                         "repo": {"full_name": source}}}
        append("pulls", pull)
        return 201, pull, {}

    def list_users(self, query):
        members, start = load("members"), int(base64.b64decode(query.get("cursor", "MA==")))
        end = start + PAGE
        cursor = base64.b64encode(str(end).encode()).decode() if end < len(members) else ""
        return 200, {"ok": True, "members": members[start:end],
                     "response_metadata": {"next_cursor": cursor}}, {}

    def post_message(self, message):
        if message["channel"] not in ["#general", *(member["id"] for member in load("members"))]:
            return slack_error("channel_not_found")
        if not message.get("text"):
            return slack_error("no_text")
        append("slack", message)
        return 200, {"ok": True, "channel": "D01", "ts": "1700000000.000100"}, {}


class Mailbox:
    async def handle_RCPT(self, _server, _session, envelope, address, _options):
        if address.startswith("nobody@"):
            return "550 5.1.1 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, _server, session, envelope):
        fault = pop("faults-mail")
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        if fault != "hold":
            append("mail", {"to": envelope.rcpt_tos, "headers": {k: str(v) for k, v in message.items()},
                            "text": message.get_content().replace("\r\n", "\n").rstrip("\n"),
                            "greeting": session.host_name, "logged_in": bool(session.authenticated)})
        if fault:
            print("mail", flush=True)
            await asyncio.Event().wait()
        return "250 OK"


def authenticate(_server, _session, _envelope, _mechanism, given):
    is_right = (given.login, given.password) == (b"dev@shop.test", KEY.encode())
    return AuthResult(success=is_right, handled=False)


def certificate():
    subprocess.run(
        ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
         "-days", "2", "-subj", "/CN=mail", "-addext", "subjectAltName=IP:127.0.0.1",
         "-addext", "basicConstraints=critical,CA:FALSE", "-keyout", "mail.key", "-out", "mail.pem"],
        cwd=FOLDER, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(FOLDER / "mail.pem", FOLDER / "mail.key")
    return context


async def main():
    web, context = ThreadingHTTPServer(("127.0.0.1", 0), Handler), certificate()
    threading.Thread(target=web.serve_forever, daemon=True).start()
    ports, login = {"http": web.server_port}, {"authenticator": authenticate}
    for name, wrapper, options in [
        ("plain", None, {}),
        ("starttls", None, {**login, "tls_context": context, "require_starttls": True}),
        ("tls", context, {**login, "auth_require_tls": False}),
    ]:
        listener = socket.create_server(("127.0.0.1", 0))
        ports[name] = listener.getsockname()[1]
        await asyncio.get_running_loop().create_server(
            lambda options=options: SMTP(Mailbox(), hostname="mail.test", **options),
            sock=listener, ssl=wrapper)
    print(json.dumps(ports), flush=True)
    await asyncio.to_thread(sys.stdin.read)


asyncio.run(main())
