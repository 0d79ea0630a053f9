"""Makes the example call of every method, in an order in which each one can succeed.

`example(METHOD, FIELD=VALUE)` sends the method's example with a real value in place of each field
of that name, and returns the result. `call` is for the calls that only prepare the next example.
"""

import json
import sys
import time
from datetime import UTC, datetime, timedelta

from callers import Browser, KeyHolder, new_opener, open_url, request_device_code
from processes import PROJECT, Forge, Receiver, Target

FILES = {"orders.py": 'FORMATS = ["json"]\n', "format.sh": "true\n"}
FIX_STEPS = [
    {
        "loop": "change",
        "rounds": 5,
        "steps": [
            {"step": "worker", "prompt": "Make the change that the task asks for."},
            {"approve": "release", "prompt": "Is this safe to release?", "self": True},
        ],
    }
]
SHIP_STEPS = [*FIX_STEPS, {"deliver": "merge"}]
GRACE = {
    "sub": "1002",
    "preferred_username": "grace",
    "email": "grace@example.com",
    "email_verified": True,
    "groups": ["web-developers"],
}
WAIT_SECONDS = 30


def replace_fields(value, real_values):
    """Returns a copy of `value` in which the named fields have real values, at any depth."""
    if isinstance(value, list):
        return [replace_fields(item, real_values) for item in value]
    if isinstance(value, dict):
        return {
            name: real_values.get(name, replace_fields(field, real_values))
            for name, field in value.items()
        }
    return value


def wait_for(get_value):
    deadline = time.monotonic() + WAIT_SECONDS
    while not (value := get_value()):
        assert time.monotonic() < deadline, "the run has not reached the expected state"
        time.sleep(0.05)
    return value


class Story:
    """A target with its fake servers. `results` has the real result of each example so far."""

    def __init__(self, home, examples):
        self.home = home
        self.examples = examples
        self.results = {}
        self.worker_started = home.directory / "worker-started"
        self.forge = Forge(home)
        issuer = home.spawn(sys.executable, "-B", PROJECT / "tests/servers/issuer.py")
        self.issuer = issuer.stdout.readline().strip()
        home.environment["ZEROSHOT_OIDC_CLIENT_SECRET"] = "client-secret"
        oidc_flags = [f"--oidc-issuer={self.issuer}", "--oidc-client-id=zeroshot"]
        self.target = Target(home, *self.forge.target_flags, *oidc_flags)
        self.forge.store_login(self.target)
        key = self.target.create_key("ada", "admin")["key"]
        self.ada = KeyHolder(self.target.origin, key)

    def call(self, method, **params):
        return self.ada.call(method, params)

    def example(self, method, *, send=None, **real_values):
        params = replace_fields(self.examples[method]["params"], real_values)
        self.results[method] = (send or self.ada.call)(method, params)
        return self.results[method]

    def play(self):
        self.learn_about_the_target()
        self.store_settings()
        source = self.resolve_sources()
        self.submit_a_graph(source)
        run = self.work_with_a_run(source)
        self.read_a_finished_run(run)
        self.follow_up(run)
        self.submit_a_plan()
        self.manage_a_trigger()
        self.manage_a_receiver()
        self.manage_teams_and_keys()
        self.manage_trust()
        self.sign_in_and_remove_a_person()
        self.operate_the_target()
        self.delete_settings()

    def learn_about_the_target(self):
        self.example("initialize")
        self.example("rpc.discover")
        self.example("key/current")
        self.example("user/current")
        self.example("receipt/key")
        self.example("template/list")

    def store_settings(self):
        self.example("connection/set")
        self.example("connection/list")
        self.example("profile/check")
        self.example("profile/set")
        self.example("profile/default")
        self.example("profile/list")
        self.example("profile/show")
        self.target.set_profile("fix", FIX_STEPS)
        self.target.set_profile("ship", SHIP_STEPS)

    def resolve_sources(self):
        issue = self.forge.control("issue", title="Export orders as CSV", body="Add a header row.")
        self.example("task/resolve", url=issue["url"])
        return self.example("source/resolve", repository=self.forge.url)

    def submit_a_graph(self, source):
        run = self.example("run/submit", source=source)["runId"]
        self.example("run/process", runId=run)
        self.wait_until_finished(run)

    def work_with_a_run(self, source):
        """Starts a run of an agent, and takes it through steering, a rejection and an approval."""
        gate = self.home.gate()
        self.script_worker(gate)
        self.example("attachment/upload")
        run = self.example("profile/run", source=source)["runId"]

        worker = self.wait_for_worker(run)
        self.example("run/watch", runId=run, send=self.ada.subscribe)
        self.example("run/logs", runId=run, send=self.ada.subscribe)
        self.example("run/attach", runId=run, execution=worker, send=self.ada.subscribe)
        self.example("run/status", runId=run)
        self.example("run/steer", runId=run)
        gate.open()

        first = self.wait_for_request(run)
        self.example("inbox/list")
        self.example("run/diff", runId=run)
        self.example("run/reject", runId=run, tree=first["tree"])
        second = self.wait_for_request(run, after=first)
        self.example("run/approve", runId=run, tree=second["tree"])
        self.wait_until_finished(run)
        return run

    def read_a_finished_run(self, run):
        self.example("run/list")
        self.example("run/search")
        self.example("run/inspect", runId=run)
        self.example("run/usage", runId=run)
        self.example("run/outline", runId=run)
        self.example("run/moment", runId=run)
        self.example("run/report", runId=run)
        self.example("run/connections", runId=run)
        events = self.example("run/history", runId=run)["events"]
        self.example("run/execution", runId=run, execution=events[0]["execution"])

    def follow_up(self, run):
        delivery = self.example("run/deliver", runId=run)["runId"]
        self.wait_until_finished(delivery)
        self.example("run/receipt", runId=delivery)

        self.script_worker(self.home.gate("follow-up"))
        follow_up = self.example("run/continue", runId=delivery)["runId"]
        self.wait_for_worker(follow_up)
        self.example("run/force", runId=follow_up)
        self.example("run/checkpoints", runId=follow_up)
        resumed = self.example("run/resume", runId=follow_up)["runId"]
        self.call("run/force", runId=resumed)
        self.example("run/discard_workspace", runId=resumed)

    def submit_a_plan(self):
        # From here on, runs stay in the queue, so that no result depends on how far one has come.
        self.call("team/set", name="default", maxRunning=0)
        tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
        plan = self.example("plan/submit", repository=self.forge.url, expiresAt=tomorrow)["planId"]
        self.example("plan/status", planId=plan)
        self.example("plan/list")
        self.example("plan/force", planId=plan)

    def manage_a_trigger(self):
        self.example("trigger/set", repository=self.forge.url)
        self.example("trigger/list")
        self.example("trigger/pause")
        self.example("trigger/resume")
        self.example("trigger/fire")
        self.example("trigger/show")
        self.example("trigger/remove")

    def manage_a_receiver(self):
        self.example("notify/set", url=Receiver(self.home).origin)
        self.example("notify/test")
        self.example("notify/list")
        self.example("notify/remove")

    def manage_teams_and_keys(self):
        self.example("team/create")
        self.example("team/set")
        self.example("team/list")
        key = self.example("key/create")
        self.example("key/list")
        self.example("key/rotate", id=key["id"])
        self.example("key/revoke", id=key["id"])

    def manage_trust(self):
        self.example("trust/set", issuer=self.issuer)
        self.example("trust/list")
        self.example("trust/remove")

    def sign_in_and_remove_a_person(self):
        self.example("group/set")
        self.example("group/list")
        state = json.dumps({"person": GRACE}).encode()
        open_url(new_opener(), f"{self.issuer}/test/state", state)
        grace = Browser(self.target.origin)

        code = request_device_code(self.target.origin)
        self.example("device/show", userCode=code, send=grace.call)
        self.example("device/decide", userCode=code, send=grace.call)

        self.example("user/list")
        self.example("user/remove")
        self.example("user/allow")
        self.example("group/remove")

    def operate_the_target(self):
        self.example("cache/list")
        self.example("cache/clear")
        self.example("server/list")
        self.example("spend/report")
        self.example("audit/list")

    def delete_settings(self):
        self.example("profile/delete")
        self.example("connection/delete")

    def script_worker(self, gate):
        """Scripts an agent that edits a file once `gate` is open."""
        edit = {"write": "orders.py", "text": 'FORMATS = ["json", "csv"]\n'}
        turn = {"summary": "Added the CSV export.", "cost": 0.41, "tokens": 60_000}
        self.worker_started.unlink(missing_ok=True)
        pause = {"silent": f"touch {self.worker_started}; {gate.wait}"}
        self.home.script_agent({"do": [pause, edit], **turn})

    def status(self, run):
        return self.call("run/status", runId=run)["status"]

    def wait_for_worker(self, run):
        wait_for(self.worker_started.exists)
        return self.status(run)["activeExecutions"][0]["execution"]

    def wait_for_request(self, run, after=None):
        def new_requests():
            items = self.call("inbox/list", runId=run)["items"]
            return [item for item in items if not after or item["execution"] != after["execution"]]

        return wait_for(new_requests)[0]

    def wait_until_finished(self, run):
        result = wait_for(lambda: self.status(run).get("terminalResult"))
        assert result["status"] == "succeeded", result
