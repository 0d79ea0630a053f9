#!/usr/bin/env python3
"""An outbound proxy that plays the whole internet, so that no test needs a public address.

internet.py DIRECTORY USER:PASSWORD

It prints its port. For every host it serves the files in DIRECTORY/site, over HTTP and, with
DIRECTORY/server.pem and server.key, over HTTPS. `/redirect/URL` redirects to that URL, and a POST
gets `answer.json`. Each host that a client asks for is appended to DIRECTORY/hosts.log.
"""

import base64
import ssl
import sys
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

DIRECTORY = Path(sys.argv[1])
AUTHORIZATION = "Basic " + base64.b64encode(sys.argv[2].encode()).decode()
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
TLS.load_cert_chain(DIRECTORY / "server.pem", DIRECTORY / "server.key")


class Site(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, *arguments):
        super().__init__(*arguments, directory=DIRECTORY / "site")

    def do_GET(self):
        if not self.path.startswith("/redirect/"):
            return super().do_GET()
        self.send_response(302)
        self.send_header("Location", self.path.removeprefix("/redirect/"))
        self.send_header("Content-Length", "0")
        return self.end_headers()

    def do_POST(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.path = "/answer.json"
        super().do_GET()

    def log_message(self, *_):
        pass


class Proxy(Site):
    def admit(self, host):
        if self.headers.get("Proxy-Authorization") != AUTHORIZATION:
            self.send_error(407)
            return False
        with (DIRECTORY / "hosts.log").open("a") as log:
            print(host, file=log)
        return True

    def do_GET(self):
        url = urlsplit(self.path)
        if self.admit(url.hostname):
            self.path = url.path
            super().do_GET()

    def do_CONNECT(self):
        self.close_connection = True
        if self.admit(self.path.rpartition(":")[0]):
            self.send_response(200)
            self.end_headers()
            Site(
                TLS.wrap_socket(self.connection, server_side=True), self.client_address, self.server
            )


server = ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
server.handle_error = lambda *_: None  # Clients hang up without closing TLS.
print(server.server_port, flush=True)
server.serve_forever()
