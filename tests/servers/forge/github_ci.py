"""The fake GitHub's checks, commit statuses and Actions."""

import secrets
import time
from dataclasses import dataclass, field

from clock import timestamp
from forge import Forge
from github_errors import or_404
from github_shapes import UNFINISHED, job_status
from web import HttpError, Reply, route

NOT_ACCESSIBLE = "Resource not accessible by personal access token"


@dataclass
class WorkflowRun:
    id: int
    workflow_id: int
    name: str
    sha: str
    attempt: int = 1
    jobs: dict = field(default_factory=dict)
    created: str = field(default_factory=timestamp)

    @property
    def state(self):
        states = {
            "success" if job.may_fail and job.state == "failure" else job.state
            for job in self.jobs.values()
        }
        if states & set(UNFINISHED):
            return "pending"
        by_priority = ("cancelled", "failure", "success")
        return next((state for state in by_priority if state in states), min(states))


class GitHubCi(Forge):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.workflow_ids = {}
        # The key is the commit, the workflow's name and the job's `run`.
        self.workflow_runs = {}
        self.downloads = {}

    def on_job_started(self, job):
        if job.external or job.app:
            return
        name = job.workflow or job.name
        workflow_id = self.workflow_ids.setdefault(name, next(self.ids))
        run = WorkflowRun(next(self.ids), workflow_id, name, job.sha)
        if not job.report:
            self.workflow_runs.setdefault((job.sha, name, job.run), run).jobs[job.name] = job

    def run_id_of(self, job):
        """Returns the id of the job's workflow run. Another App's check stands by itself."""
        if job.app:
            return job.id
        return self.workflow_runs[job.sha, job.workflow or job.name, job.run].id

    def workflow_run(self, number):
        runs = self.workflow_runs.values()
        return or_404(next((run for run in runs if run.id == int(number)), None))

    def jobs_on(self, ref, external):
        sha = self.repository.resolve(ref)
        return [job for job in self.jobs.values() if job.sha == sha and job.external == external]

    def job(self, number):
        return or_404(
            next(
                (job for job in self.jobs.values() if job.id == int(number) and not job.external),
                None,
            )
        )

    @route("GET", "/commits/(.+)/check-runs")
    def list_check_runs(self, request, ref):
        if self.settings["fineGrained"]:
            raise HttpError(403, NOT_ACCESSIBLE)
        if not self.repository.resolve(ref):
            raise HttpError(422, f"No commit found for SHA: {ref}")
        runs = [
            self.shapes.check_run(job, self.run_id_of(job))
            for job in self.jobs_on(ref, False)
            if not job.jobless
        ]
        return self.counted_page(request, "check_runs", runs)

    def counted_page(self, request, name, items):
        return self.page(request, items, lambda page: {"total_count": len(items), name: page})

    @route("GET", "/actions/runs")
    def list_workflow_runs(self, request):
        runs = [
            self.shapes.workflow_run(run)
            for run in reversed(self.workflow_runs.values())
            if request.query.get("head_sha", run.sha) == run.sha
        ]
        return self.counted_page(request, "workflow_runs", runs)

    @route("GET", r"/actions/runs/(\d+)/jobs")
    def list_jobs(self, request, number):
        run = self.workflow_run(number)
        jobs = [self.shapes.job(job, run) for job in run.jobs.values() if not job.jobless]
        return self.counted_page(request, "jobs", jobs)

    @route("POST", r"/actions/runs/(\d+)/rerun-failed-jobs")
    def rerun_failed_jobs(self, _, number):
        run = self.workflow_run(number)
        if not self.settings["mayRerun"]:
            raise HttpError(403, NOT_ACCESSIBLE)
        if run.state == "pending":
            raise HttpError(403, "This workflow is already running")
        if any(job.jobless for job in run.jobs.values()):
            raise HttpError(403, "This workflow run cannot be retried")
        run.attempt += 1
        for job in list(run.jobs.values()):
            if job.state == "failure":
                self.rerun(job)
        return Reply(201, {})

    @route("GET", "/commits/(.+)/status")
    def get_status(self, request, ref):
        sha = or_404(self.repository.resolve(ref))
        statuses = [self.shapes.status(job) for job in self.jobs_on(sha, True)]
        states = {status["state"] for status in statuses}
        url = f"{self.shapes.api}/commits/{sha}"
        if states & {"failure", "error"}:
            state = "failure"
        elif states == {"success"}:
            state = "success"
        else:
            state = "pending"
        combined = {
            "state": state,
            "sha": sha,
            "total_count": len(statuses),
            "repository": self.shapes.repository(),
            "commit_url": url,
            "url": url + "/status",
        }
        return self.page(request, statuses, lambda page_items: combined | {"statuses": page_items})

    @route("GET", r"/check-runs/(\d+)/annotations")
    def list_annotations(self, request, number):
        return self.page(request, self.shapes.annotations(self.job(number)))

    @route("GET", r"/actions/jobs/(\d+)/logs")
    def get_log(self, _, number):
        job = self.job(number)
        signature = secrets.token_hex(8)
        or_404(job.log is not None and job_status(job)["conclusion"])
        self.downloads[signature] = job, time.monotonic() + 60
        return Reply(302, b"", {"Location": f"{self.log_origin}/logs/{job.id}.txt?sig={signature}"})

    def download(self, request):
        """Serves a job's log on the second port, which imitates GitHub's separate log storage."""
        if "Authorization" in request.headers:
            self.violations.append("the log server received an Authorization header")
        job, deadline = self.downloads.get(request.query.get("sig"), (None, 0))
        if time.monotonic() > deadline:
            return Reply(403, "This link is wrong or has expired.\n")
        lines = [f"##[group]Run {job.name}", "##[endgroup]", *job.log.splitlines()]
        lines += [
            f"##[error]{annotation['message']}" for annotation in self.shapes.annotations(job)
        ]
        return Reply(
            200, "\ufeff" + "".join(f"{job.created[:-1]}.0000000Z {line}\n" for line in lines)
        )
