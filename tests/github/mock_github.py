"""GitHub on loopback: the REST API as it is documented, and a private repository over HTTP."""

import base64
import json
import os
import re
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

REPOSITORY = "octo/models"
TOKEN = "ghs_onlyForTheMock"
BOT = "github-actions[bot]"


@dataclass
class Fault:
    """The next request with this method and a path that ends so gets this answer. Status 0 hangs up."""

    method: str
    path_end: str
    status: int
    headers: dict = field(default_factory=dict)
    message: str = "Server Error"
    takes_effect: bool = False


@dataclass
class GitHub:
    """The server's state, which can be pickled into a network namespace and back."""

    url: str = ""
    git_folder: str = ""
    pulls: dict = field(default_factory=dict)
    comments: list = field(default_factory=list)
    faults: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    tunnels: list = field(default_factory=list)
    login: str = BOT
    read_only: bool = False
    link_origin: str = ""

    def add_comment(self, body, login=BOT, number=7):
        identifier = 1000 + len(self.comments)
        user = {"login": login} if login else None
        url = f"{self.url}/{REPOSITORY}/pull/{number}#issuecomment-{identifier}"
        self.comments.append({"id": identifier, "body": body, "user": user, "html_url": url, "issue": number})
        return self.comments[-1]

    @property
    def writes(self):
        return [method for method, _ in self.requests if method != "GET"]

    def answer(self, method, path, query, body):
        if path == "/user":
            return _NOT_ALLOWED if self.login.endswith("[bot]") else (200, {"login": self.login}, {})
        route = path.removeprefix(f"/repos/{REPOSITORY}")
        if method != "GET":
            return self._write(method, route, body["body"])
        if found := re.fullmatch(r"/issues/(\d+)/comments", route):
            return self._page([c for c in self.comments if c["issue"] == int(found[1])], path, query)
        if (found := re.fullmatch(r"/pulls/(\d+)", route)) and int(found[1]) in self.pulls:
            return 200, self.pulls[int(found[1])], {}
        if route == "/pulls":
            pulls = [p for p in self.pulls.values() if p["state"] == query.get("state", "open")]
            return self._page([p for p in pulls if p["head"]["label"] == query["head"]], path, query)
        if found := re.fullmatch(r"/commits/(\w+)/pulls", route):
            pulls = [p for p in self.pulls.values() if p.get("merge_commit_sha") == found[1]]
            return self._page(pulls, path, query)
        if found := re.fullmatch(r"/compare/(.+)\.\.\.(.+)", route):
            command = ["git", "-C", self.git_folder, "merge-base", unquote(found[1]), found[2]]
            return (
                200,
                {"merge_base_commit": {"sha": subprocess.check_output(command, text=True).strip()}},
                {},
            )
        return _NOT_FOUND

    def _write(self, method, route, text):
        if self.read_only:
            return _NOT_ALLOWED
        if len(text) > 65_536:
            return 422, {"message": "Validation Failed"}, {}
        if method == "POST" and (found := re.fullmatch(r"/issues/(\d+)/comments", route)):
            return 201, self.add_comment(text, self.login, int(found[1])), {}
        for comment in self.comments:
            if method == "PATCH" and route == f"/issues/comments/{comment['id']}":
                comment["body"] = text
                return 200, comment, {}
        return _NOT_FOUND

    def _page(self, items, path, query):
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))

        def link(number, relation):
            url = f"{self.link_origin or self.url}{path}?{urlencode({**query, 'page': number})}"
            return f'<{url}>; rel="{relation}"'

        links = [link(page - 1, "prev")] if page > 1 else []
        if page * size < len(items):
            links += [link(page + 1, "next"), link(-(-len(items) // size), "last")]
        return 200, items[(page - 1) * size : page * size], {"Link": ", ".join(links)} if links else {}


_NOT_FOUND = (404, {"message": "Not Found"}, {})
_NOT_ALLOWED = (403, {"message": "Resource not accessible by integration"}, {"x-ratelimit-remaining": "999"})


class _Handler(BaseHTTPRequestHandler):
    def _handle(self):
        github, url = self.server.github, urlsplit(self.path)
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if url.path.startswith(f"/{REPOSITORY}/"):
            return self._git(github, url, content)
        github.requests.append((self.command, url.path))
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self._json(401, {"message": "Bad credentials"}, {})
        request = (self.command, url.path, dict(parse_qsl(url.query)), json.loads(content or "null"))
        faults = (f for f in github.faults if f.method == self.command and url.path.endswith(f.path_end))
        if (fault := next(faults, None)) is None:
            return self._json(*github.answer(*request))
        github.faults.remove(fault)
        if fault.takes_effect:
            github.answer(*request)
        return self._json(fault.status, {"message": fault.message}, fault.headers) if fault.status else None

    do_GET = do_POST = do_PATCH = _handle

    def do_CONNECT(self):
        """As a job's proxy, it notes where a download was to come from, and refuses it."""
        self.server.github.tunnels.append(self.path)
        self._json(403, {}, {})

    def _git(self, github, url, content):
        secret = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        sent = self.headers.get_all("Authorization", [])
        if sent != [f"basic {secret}"]:
            return self._json(400 if len(sent) > 1 else 401, {}, {})
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": github.git_folder,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "PATH_INFO": url.path.removeprefix(f"/{REPOSITORY}"),
            "QUERY_STRING": url.query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=content, env=environment, capture_output=True)
        head, _, body = output.stdout.partition(b"\r\n\r\n")
        return self._send(200, body, dict(line.split(": ", 1) for line in head.decode().splitlines()))

    def _json(self, status, document, headers):
        self._send(status, json.dumps(document).encode(), {"Content-Type": "application/json", **headers})

    def _send(self, status, body, headers):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@contextmanager
def serving(github, port=0, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", port), _Handler) as server:
        server.github = github
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        github.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield github
        finally:
            server.shutdown()
