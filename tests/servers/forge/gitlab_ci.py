"""The fake GitLab's pipelines, jobs and commit statuses."""

from dataclasses import dataclass, field

from clock import timestamp
from gitlab_shapes import GitLabShapes, or_404, ordered, status
from model import Job
from web import HttpError, Reply, route

UNFINISHED = ("created", "waiting_for_resource", "preparing", "pending", "running")


@dataclass
class Pipeline:
    id: int
    sha: str
    ref: str
    source: str
    jobs: dict = field(default_factory=dict)
    retried: list = field(default_factory=list)
    bridge: Job | None = None
    child: "Pipeline | None" = None
    created: str = field(default_factory=timestamp)

    def statuses(self):
        return [*self.jobs.values(), *([self.bridge] if self.bridge else [])]

    def status(self):
        states = [
            "success" if job.may_fail and job.state == "failure" else status(job)
            for job in self.statuses()
        ]
        if any(state in UNFINISHED for state in states):
            return "running"
        return min(
            states,
            key=lambda state: {"failed": 0, "success": 2, "skipped": 3}.get(state, 1),
            default="skipped",
        )


class GitLabCi(GitLabShapes):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        # The key is the branch's commit, the pipeline's kind ("own", "merged" or "child"), and the
        # `run` of its jobs.
        self.pipelines = {}

    def pipeline(self, number):
        return or_404(
            next((item for item in self.pipelines.values() if item.id == int(number)), None)
        )

    def on_job_started(self, job):
        """Adds the job to its pipeline, and creates the pipeline if necessary."""

        def ensure(kind, *description):
            return self.pipelines.setdefault(
                (job.sha, kind, job.run), Pipeline(next(self.ids), *description)
            )

        pull = next((pull for pull in self.pulls() if job.sha in pull.heads), None)
        test_merge = None
        if pull and self.settings["mergedResults"] and not job.external:
            test_merge = self.repository.create_test_merge(pull.base_sha, job.sha)
        if test_merge:
            pipeline = ensure(
                "merged", test_merge, f"{self.pull_refs}/{pull.number}/merge", "merge_request_event"
            )
        else:
            branch = next(
                (name for name, sha in self.repository.branches().items() if sha == job.sha), "main"
            )
            pipeline = ensure("own", job.sha, pull.branch if pull else branch, "external")
            pipeline.source = pipeline.source if job.external else "push"
        if job.child:
            # A trigger job without a `strategy` succeeds as soon as its child pipeline exists, even
            # if the child fails later.
            pipeline.bridge = pipeline.bridge or Job(next(self.ids), job.sha, "trigger", "success")
            pipeline.child = ensure("child", pipeline.sha, pipeline.ref, "parent_pipeline")
        for (sha, _, run), other in self.pipelines.items():
            if (sha, run) == (job.sha, job.run):
                other.jobs.pop((job.name, job.external), None)
        (pipeline.child if job.child else pipeline).jobs[job.name, job.external] = job

    def pipeline_of(self, sha):
        """Returns the commit's latest pipeline. One for merged results comes first."""
        for wanted in ("merged", "own"):
            for (commit, kind, _), pipeline in reversed(self.pipelines.items()):
                if (commit, kind) == (sha, wanted):
                    return pipeline
        return None

    @route("GET", "/repository/commits/([^/]+)/statuses")
    def list_statuses(self, request, ref):
        """Lists the statuses from external systems together with the jobs of every pipeline."""
        sha = or_404(self.repository.resolve(ref), "Commit Not Found")
        statuses = [
            {
                **self.show_status(job),
                "sha": sha,
                "ref": pipeline.ref,
                "pipeline_id": pipeline.id,
                "created_at": job.created,
                "target_url": f"https://ci.invalid/{job.id}" if job.external else None,
                "description": job.log[:255] if job.external and job.log else None,
            }
            for pipeline in self.pipelines.values()
            if pipeline.sha == sha and pipeline.source != "parent_pipeline"
            if request.query.get("pipeline_id") in (None, str(pipeline.id))
            for job in pipeline.statuses()
        ]
        return self.page(request, statuses)

    @route("GET", "/pipelines")
    def list_pipelines(self, request):
        wants_children = request.query.get("source") == "parent_pipeline"
        pipelines = [
            self.show_pipeline(pipeline)
            for pipeline in ordered(request, list(self.pipelines.values()))
            if (pipeline.source == "parent_pipeline") == wants_children
        ]
        filters = {
            name: request.query[name]
            for name in ("sha", "ref", "source", "status")
            if name in request.query
        }
        return self.page(
            request, [pipeline for pipeline in pipelines if filters.items() <= pipeline.items()]
        )

    @route("GET", r"/pipelines/(\d+)/jobs")
    def list_jobs(self, request, number):
        pipeline = self.pipeline(number)
        retried = pipeline.retried if request.query.get("include_retried") == "true" else []
        jobs = [
            self.show_job(pipeline, job)
            for job in reversed([*retried, *pipeline.jobs.values()])
            if not job.external
        ]
        return self.page(request, jobs)

    @route("GET", r"/pipelines/(\d+)/bridges")
    def list_bridges(self, request, number):
        pipeline = self.pipeline(number)
        if not pipeline.bridge:
            return self.page(request, [])
        child = {"downstream_pipeline": self.show_pipeline(pipeline.child)}
        return self.page(request, [self.show_job(pipeline, pipeline.bridge) | child])

    @route("POST", r"/jobs/(\d+)/retry")
    def retry_job(self, _, number):
        if not self.settings["mayRerun"]:
            raise HttpError(403, "403 Forbidden")
        for pipeline in self.pipelines.values():
            for job in pipeline.jobs.values():
                if job.id == int(number) and status(job) not in UNFINISHED:
                    pipeline.retried.append(job)
                    self.rerun(job)
                    return Reply(201, self.show_job(pipeline, pipeline.jobs[job.name, False]))
        raise HttpError(403, "403 Forbidden - Job is not retryable")

    @route("GET", r"/jobs/(\d+)/trace")
    def get_trace(self, _, number):
        job = or_404(
            next(
                (job for job in self.jobs.values() if job.id == int(number) and not job.external),
                None,
            )
        )
        or_404(job.log is not None)
        ending = (
            "\x1b[31;1mERROR: Job failed: exit code 1"
            if status(job) == "failed"
            else "\x1b[32;1mJob succeeded"
        )
        return Reply(
            200,
            "\x1b[0Ksection_start:1700000000:step_script\r\x1b[0K"
            '\x1b[36;1mExecuting "step_script"\x1b[0;m\n'
            f"\x1b[32;1m$ {job.name}\x1b[0;m\n{job.log}\n"
            f"\x1b[0Ksection_end:1700000001:step_script\r\x1b[0K{ending}\x1b[0;m\n",
        )
