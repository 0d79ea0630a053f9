"""A real Gitea server, as an OpenID Connect provider, and a target that uses it."""

import base64
import getpass
import json
import os
import re
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import ExitStack

from processes import BINARY, Target

PROGRAM = os.environ.get("ZEROSHOT_TEST_GITEA", "gitea")
PASSWORD = "a-test-password-1"
CONFIG = """I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
; Its forms work without its scripts and styles, which take a second to load.
STATIC_URL_PREFIX = /api/v1/none
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[oauth2]
JWT_SIGNING_PRIVATE_KEY_FILE = {key}
[cron.update_checker]
ENABLED = false
[log]
MODE = file
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Gitea(ExitStack):
    """Gitea names a user's groups `ORG` and `ORG:TEAM`. Leaving the context kills the server."""

    def __init__(self, directory):
        super().__init__()
        port = free_port()
        # A browser takes this for another site than the target's 127.0.0.1, as a real provider is.
        self.url = f"http://localhost:{port}"
        key = directory / "signing.pem"
        config = directory / "custom/conf/app.ini"
        config.parent.mkdir(parents=True)
        config.write_text(CONFIG.format(port=port, url=self.url, key=key))
        environment = {
            "GITEA_WORK_DIR": str(directory),
            "HOME": str(directory),
            "PATH": "/usr/bin:/bin",
            "USER": getpass.getuser(),
        }
        options = {"env": environment, "cwd": directory, "stdout": subprocess.DEVNULL}
        # Gitea would spend seconds on making a key of 4096 bits.
        subprocess.check_call(["openssl", "genrsa", "-out", key, "2048"], **options)
        subprocess.check_call([PROGRAM, "migrate"], **options)
        admin = ["--admin", "--username=root", f"--password={PASSWORD}", "--email=root@example.com"]
        subprocess.check_call([PROGRAM, "admin", "user", "create", *admin], **options)
        process = self.enter_context(subprocess.Popen([PROGRAM, "web"], **options))
        self.callback(process.kill)
        while not self._answers():
            assert process.poll() is None, f"Gitea has ended; see {directory}/log"
            time.sleep(0.05)

    def _answers(self):
        try:
            return self.call("GET", "/version")
        except urllib.error.URLError:
            return False

    def call(self, method, path, **body):
        """Calls the API as the site's admin."""
        login = base64.b64encode(f"root:{PASSWORD}".encode()).decode()
        headers = {"Authorization": f"Basic {login}", "Content-Type": "application/json"}
        request = urllib.request.Request(
            f"{self.url}/api/v1{path}", json.dumps(body).encode(), headers, method=method
        )
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=30) as response:
            return json.loads(response.read() or "null")

    def register_application(self, redirect_uri):
        """Returns the new application's `client_id` and `client_secret`."""
        settings = {"redirect_uris": [redirect_uri], "confidential_client": True}
        return self.call("POST", "/user/applications/oauth2", name="Zeroshot", **settings)

    def create_organization(self, name):
        self.call("POST", "/orgs", username=name)

    def create_user(self, name, *organizations):
        account = {"email": f"{name}@example.com", "must_change_password": False}
        self.call("POST", "/admin/users", username=name, password=PASSWORD, **account)
        for organization in organizations:
            [owners] = self.call("GET", f"/orgs/{organization}/teams")
            self.call("PUT", f"/teams/{owners['id']}/members/{name}")

    def edit_user(self, name, **changes):
        self.call("PATCH", f"/admin/users/{name}", login_name=name, source_id=0, **changes)


class GiteaTarget(Target):
    """A target to which Gitea's users sign in."""

    def __init__(self, home, gitea, *flags):
        # Gitea must know the target's address before the target starts.
        self._registered_origin = f"http://127.0.0.1:{free_port()}"
        application = gitea.register_application(f"{self._registered_origin}/ui/")
        home.environment["ZEROSHOT_OIDC_CLIENT_SECRET"] = application["client_secret"]
        provider = [f"--oidc-issuer={gitea.url}", f"--oidc-client-id={application['client_id']}"]
        super().__init__(home, *provider, *flags)

    def start(self):
        self.origin = self._registered_origin
        super().start()


class Terminal:
    """A colleague's command line, which has no key of its own."""

    def __init__(self, home, target):
        directory = home.directory / "colleague"
        directory.mkdir(exist_ok=True)
        environment = {"HOME": str(directory), "ZEROSHOT_TARGET": target.origin}
        self._options = {"env": environment, "cwd": directory, "text": True}
        self._home = home
        self._origin = target.origin

    def run(self, *arguments):
        command = [BINARY, *arguments]
        return subprocess.run(command, check=False, capture_output=True, **self._options)

    def begin_login(self, *flags):
        """Starts `target login`, and returns its process and the URL and code that it shows."""
        command = [BINARY, "target", "login", self._origin, *flags]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = self._home.enter_context(subprocess.Popen(command, **pipes, **self._options))
        self._home.callback(process.kill)
        shown = ""
        for line in process.stderr:
            shown += line
            url = re.search(r"http\S+#/device", shown)
            code = re.search(r"\b[A-Z0-9]{4}-[A-Z0-9]{4}\b", shown)
            if url and code:
                return process, url[0], code[0]
        raise AssertionError(shown)


def sign_in_at_gitea(page, name):
    """Fills in Gitea's pages for a user who has not used the application before."""
    page.get_by_label("Username or Email Address").fill(name)
    page.get_by_label("Password", exact=True).fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Authorize Application").click()
