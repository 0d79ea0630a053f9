#!/usr/bin/env python3
"""Serves a directory's Git repositories over HTTPS with a password, and prints the port.

git_https.py HOST DIRECTORY CERTIFICATE KEY USER:PASSWORD
"""

import base64
import gzip
import os
import ssl
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

HOST, DIRECTORY, CERTIFICATE, KEY, LOGIN = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if (
            self.headers.get("Authorization")
            != "Basic " + base64.b64encode(LOGIN.encode()).decode()
        ):
            return self.reply({"Status": "401", "WWW-Authenticate": 'Basic realm="git"'}, b"")
        path, _, query = self.path.partition("?")
        backend = subprocess.run(
            ["git", "http-backend"],
            input=gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body,
            capture_output=True,
            check=False,
            env={
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": DIRECTORY,
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "PATH_INFO": path,
                "QUERY_STRING": query,
                "REMOTE_USER": "test",
                "REQUEST_METHOD": self.command,
            },
        )
        head, _, content = backend.stdout.partition(b"\r\n\r\n")
        return self.reply(dict(line.split(": ", 1) for line in head.decode().splitlines()), content)

    do_POST = do_GET

    def reply(self, headers, content):
        self.send_response(int(headers.pop("Status", "200")[:3]))
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(CERTIFICATE, KEY)
server = ThreadingHTTPServer((HOST, 0), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
