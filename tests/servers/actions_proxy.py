"""Stands before a real Gitea, and answers for Actions as other versions of it do.

    python3 tests/servers/actions_proxy.py DIRECTORY ORIGIN

The server prints its origin. DIRECTORY contains `ca.pem`, `server.pem` and `server.key`. There is
one run, with the number 3 and the id 70, and its job `test` has failed. Runs and jobs have
Forgejo's shapes. A request for a rerun, which Gitea takes from version 1.26, adds a line to
DIRECTORY/reruns.
"""

import http.client
import json
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DIRECTORY = Path(sys.argv[1])
ORIGIN = sys.argv[2]
RUN = {"id": 70, "index_in_repo": 3, "html_url": f"{ORIGIN}/tea/acme/app/actions/runs/3"}
REPLIES = {
    "runs": json.dumps({"total_count": 1, "workflow_runs": [RUN]}),
    "runs/70/jobs": json.dumps([{"id": 71, "name": "test", "status": "failure"}]),
    "runs/70/rerun-failed-jobs": "{}",
    "jobs/71/logs": "the-log-of-test\n",
}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        route = self.path.partition("?")[0].partition("/repos/acme/app/actions/")[2]
        if route not in REPLIES:
            self.forward(body)
            return
        if self.command == "POST":
            with (DIRECTORY / "reruns").open("a") as reruns:
                print(route, file=reruns)
        self.reply(200, {}, REPLIES[route].encode())

    do_POST = do_PUT = do_PATCH = do_GET

    def forward(self, body):
        tls = ssl.create_default_context(cafile=DIRECTORY / "ca.pem")
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        gitea = http.client.HTTPSConnection(ORIGIN.removeprefix("https://"), context=tls)
        gitea.request(self.command, self.path, body, dict(self.headers))
        response = gitea.getresponse()
        del response.headers["Transfer-Encoding"]
        del response.headers["Content-Length"]
        self.reply(response.status, dict(response.headers), response.read())
        gitea.close()

    def reply(self, status, headers, body):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(DIRECTORY / "server.pem", DIRECTORY / "server.key")
server.socket = context.wrap_socket(server.socket, server_side=True)
print(f"https://127.0.0.1:{server.server_port}", flush=True)
server.serve_forever()
