"""Runs the real binary and fake servers, in a temporary home with a minimal environment."""

import fcntl
import json
import os
import shutil
import signal
import ssl
import subprocess
import sys
import threading
import urllib.request
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HERE = Path(__file__).parent
PROJECT = HERE.parents[1]
BINARY = Path(os.environ.get("ZEROSHOT_TEST_BINARY", PROJECT / "target/debug/zeroshot")).absolute()
CHROMIUM = os.environ.get("ZEROSHOT_TEST_CHROMIUM", "/usr/bin/chromium")
AGENT = {"agent": "claude", "model": "claude-sonnet-4-6"}


class Home(ExitStack):
    """A user's home directory, with a working copy, its remote and a fake `claude`.

    Leaving the context kills the processes that were started in this home.
    """

    def __init__(self, directory, files=None):
        super().__init__()
        self.directory = directory
        self.work = directory / "work"
        self.tools = directory / "tools"
        self.remote = directory / "app.git"
        self.environment = {
            "HOME": str(directory),
            "PATH": f"{self.tools}:/usr/bin:/bin",
            "ANTHROPIC_API_KEY": "dummy-model-key",
        }
        self.tools.mkdir()
        shutil.copy(HERE / "fake_claude.py", self.tools / "claude")
        (self.tools / "python3").symlink_to(Path(sys.executable).resolve())
        self.work.mkdir()
        for name, text in (files or {"README": "hello\n"}).items():
            (self.work / name).write_text(text)
        self.output(
            "sh",
            "-ec",
            """git init -q -b main; git add .
            git -c user.name=t -c user.email=t@example.com commit -qm first
            git clone -q --bare . ../app.git; git remote add origin "$HOME/app.git" """,
        )

    def output(self, *command, stdin=None, **variables):
        environment = self.environment | variables
        return subprocess.check_output(
            command, input=stdin, text=True, cwd=self.work, env=environment
        )

    def spawn(self, *command):
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, cwd=self.work, env=self.environment
        )
        self.enter_context(process)
        self.callback(process.kill)
        return process

    def script_agent(self, *turns):
        """Sets the turns that the fake agent plays. `fake_claude.py` describes their format."""
        (self.tools / "turns.json").write_text(json.dumps(turns))

    def gate(self, name="gate"):
        return self.enter_context(Gate(self.directory / name))

    def serve_ui(self, *flags):
        """Starts `zeroshot ui`, and returns the link that it prints."""
        process = self.spawn(BINARY, "ui", "--listen=127.0.0.1:0", *flags)
        return json.loads(process.stdout.readline())["url"]


class Gate:
    """Pauses a run at a chosen point: the shell command in `wait` blocks until `open()`."""

    def __init__(self, path):
        self._lock = path.open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.wait = f"flock {path} true"

    def open(self):
        self._lock.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.open()


class Client:
    """Runs CLI commands. They act on local runs, unless `variables` select a target."""

    def __init__(self, home, **variables):
        self.home = home
        self.variables = variables

    def output(self, *arguments, stdin=None, **variables):
        return self.home.output(BINARY, *arguments, stdin=stdin, **self.variables | variables)

    def cli(self, *arguments, stdin=None):
        """Runs a command, and returns the last line of its output as parsed JSON."""
        return json.loads(self.output(*arguments, stdin=stdin).splitlines()[-1])

    def log(self, run):
        return [
            json.loads(line)["record"]["message"] for line in self.output("logs", run).splitlines()
        ]

    def call(self, method, **params):
        """Calls an API method, and returns its result."""
        return self.cli("api", method, stdin=json.dumps(params))

    def submit(self, steps, *flags, title="A run", task="Work.", **graph_fields):
        """Starts a run of `steps`, and returns the run's id."""
        graph = self.home.directory / "graph.json"
        graph.write_text(json.dumps({**AGENT, **graph_fields, "steps": steps}))
        flags = [f"--graph={graph}", f"--title={title}", "--detach", *flags]
        return self.cli("run", *flags, "--", task)["runId"]

    def finish(self, steps, *flags, **options):
        """Starts a run of `steps`, waits until it ends, and returns the run's id."""
        run = self.submit(steps, *flags, **options)
        self.cli("watch", run)
        return run


class Target(Client):
    """A `zeroshot target serve` process, which registers itself as the target `local`."""

    def __init__(self, home, *flags, runner="process"):
        super().__init__(home, ZEROSHOT_TARGET="local")
        self._flags = [f"--runner={runner}", f"--allow-source-folder={home.directory}", *flags]
        self._process = None
        self.origin = "http://127.0.0.1:0"
        self.start()
        home.callback(self.kill)

    @property
    def admin_key(self):
        return (self.home.directory / ".local/share/zeroshot/target/admin.key").read_text().strip()

    def create_key(self, name, *scopes, **grants):
        return self.call("key/create", name=name, scopes=scopes, grants=grants)

    def set_profile(self, name, steps):
        graph = self.home.directory / "profile.json"
        graph.write_text(json.dumps({**AGENT, "steps": steps}))
        self.cli("profile", "set", name, f"--graph={graph}")

    def submit_plan(self, title, forge, profile, needs):
        """Submits a merge plan, and returns its status.

        `needs` maps each run's name, which is also its task, to the names that it needs.
        """
        runs = [
            {"name": name, "needs": needed, "initialInput": {"task": name}}
            for name, needed in needs.items()
        ]
        return self.call(
            "plan/submit",
            submissionKey=title,
            title=title,
            expiresAt=(datetime.now(UTC) + timedelta(days=1)).isoformat(),
            source={"repository": forge.url, "branch": "main"},
            profile={"scope": "org", "name": profile},
            runs=runs,
        )

    def start(self):
        address = self.origin.removeprefix("http://")
        self._process = subprocess.Popen(
            [BINARY, "target", "serve", "--log=warn", f"--listen={address}", *self._flags],
            stdout=subprocess.PIPE,
            text=True,
            env=self.home.environment,
        )
        self.origin = self._process.stdout.readline().removeprefix("Serving ").strip()
        assert self.origin.startswith("http")

    @contextmanager
    def frozen(self):
        """Suspends the server. Its sockets stay open but silent, as in a network outage."""
        self._process.send_signal(signal.SIGSTOP)
        yield
        self._process.send_signal(signal.SIGCONT)

    def kill(self):
        with self._process:
            self._process.kill()


class Forge:
    """The fake GitHub from `tests/servers/forge`, serving the home's remote."""

    def __init__(self, home):
        script = """cd "$HOME"
        new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2'
        $new -subj /CN=authority -keyout ca.key -out ca.pem 2>&1
        $new -subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \\
            -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE 2>&1"""
        home.output("sh", "-ec", script)
        program = PROJECT / "tests/servers/forge"
        process = home.spawn(sys.executable, "-B", program, "github", home.directory)
        self.url = process.stdout.readline().strip()
        self._ca_file = home.directory / "ca.pem"
        self.target_flags = [f"--git-ca={self._ca_file}", "--check-grace=1s"]
        self.run_flags = [f"--repository={self.url}", "--branch=main", "--source-connection=git"]
        home.environment |= {
            "GIT_USERNAME": "writer",
            "GIT_PASSWORD": "writer-token-4711",
            "GIT_SSL_CAINFO": str(self._ca_file),
        }

    def store_login(self, target):
        """Stores the writer's token as a connection, which triggers and plans need."""
        names = ["GIT_USERNAME", "GIT_PASSWORD"]
        values = {name: target.home.environment[name] for name in names}
        values["GIT_HOST"] = self.url.split("/")[2]
        target.call("connection/set", key="forge", scope="org", values=values)

    def require_approval(self):
        self.control("configure", approval=True)

    def control(self, action, **arguments):
        """Calls the fake's method `do_ACTION`, and returns its result."""
        address = "/".join([*self.url.split("/")[:3], "control"])
        body = json.dumps({"do": action, **arguments}).encode()
        tls = ssl.create_default_context(cafile=self._ca_file)
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls)
        )
        with opener.open(address, body) as response:
            return json.load(response)


class Receiver:
    """A receiver of notifications, which answers every request with `status`."""

    def __init__(self, home, status=200):
        self.status = status
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                self.rfile.read(int(self.headers["Content-Length"]))
                self.send_response(receiver.status)
                self.end_headers()

            def log_message(self, *_):
                pass

        server = home.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        home.callback(server.shutdown)
        self.origin = f"http://127.0.0.1:{server.server_port}"
