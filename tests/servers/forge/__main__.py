"""A fake GitHub Enterprise Server or GitLab, written from their documentation.

    python3 tests/servers/forge github|gitlab DIRECTORY

The server prints its Git URL. DIRECTORY contains `app.git`, `server.pem`, `server.key` and, for a
GitHub App with id 7, `app.pub`. Tests control the server with `POST /control`, where the body
`{"do": NAME, ...}` calls the method `do_NAME` in `forge.py` or `activity.py`.
"""

import gzip
import hashlib
import ssl
import sys
import threading
import traceback
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import clock
from github import GitHub
from gitlab import GitLab
from web import HttpError, Reply, Request

KIND = sys.argv[1]
DIRECTORY = Path(sys.argv[2]).resolve()
LOCK = threading.Lock()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        request = Request(self.command, self.path, self.headers, self.read_body())
        with LOCK:
            reply, effect = self.answer(request)
        if effect == "hang":
            self.rfile.read()
        if effect in ("hang", "lose"):
            self.close_connection = True
            return
        self.send_response(reply.status)
        length = {} if reply.status == 304 else {"Content-Length": len(reply.body)}
        for name, value in (reply.headers | length).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply.body)

    do_POST = do_PUT = do_PATCH = do_DELETE = do_GET

    def read_body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline().partition(b";")[0], 16):
                body += self.rfile.read(size + 2)[:size]
            self.rfile.readline()
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def answer(self, request):
        """Returns the reply, and the effect of the injected fault that applies, if any."""
        if (request.method, request.path) == ("POST", "/control"):
            try:
                return Reply(200, forge.control(request.json())), None
            except (AttributeError, KeyError, TypeError, ValueError, HttpError) as error:
                return Reply(400, {"error": repr(error)}), None
        try:
            if self.server is log_server:
                reply = forge.download(request)
                effect = None
            else:
                reply, effect = forge.answer(request)
        except (AttributeError, KeyError, TypeError, ValueError):
            # A client treats a 500 as transient and retries, so record a violation to fail the
            # test as well.
            forge.violations.append(
                f"{request.method} {request.target} crashed the fake: {traceback.format_exc()}"
            )
            reply = Reply(500, {"message": "Server Error"})
            effect = None
        if request.method == "GET" and reply.status == 200:
            # The ETag covers only the body, so a full page keeps its ETag when a next page appears.
            etag = f'"{hashlib.sha256(reply.body).hexdigest()[:32]}"'
            reply.headers["ETag"] = "W/" + etag
            if etag in request.headers.get("If-None-Match", ""):
                reply = Reply(304, b"", reply.headers)
        forge.requests.append(f"{request.method} {request.path} {reply.status}")
        return reply, effect

    def date_time_string(self, timestamp: float | None = None) -> str:
        """Returns the value of the `Date` header, which `send_response` adds to every reply."""
        return super().date_time_string(clock.now() if timestamp is None else timestamp)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(DIRECTORY / "server.pem", DIRECTORY / "server.key")
        # The handshake happens in each connection's thread, so a silent client blocks no other.
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.origin = f"https://127.0.0.1:{self.server_port}"

    def handle_error(self, *arguments):
        if not isinstance(sys.exception(), OSError):  # Tests kill their clients.
            super().handle_error(*arguments)


server = Server()
log_server = Server() if KIND == "github" else None
forge = {"github": GitHub, "gitlab": GitLab}[KIND](
    DIRECTORY, server.origin, log_server and log_server.origin
)
if log_server:
    threading.Thread(target=log_server.serve_forever, daemon=True).start()
print(forge.web_url + ".git", flush=True)
server.serve_forever()
