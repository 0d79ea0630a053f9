"""A fake of GitHub Enterprise Server's REST API, for the repository `acme/app`."""

import secrets
import time

import github_app
import github_graphql
from clock import timestamp
from github_ci import GitHubCi
from github_errors import check_lengths, or_404, validation_error
from github_issues import GitHubIssues
from github_shapes import APP_PERMISSIONS, LOGINS, Shapes
from model import LABELS, WRITERS
from web import HttpError, Reply, route

VERSIONS = ("2022-11-28", "2026-03-10")
TEAMS = ("core",)
# The repository is public, so `stranger` may read it without being one of these.
COLLABORATORS = ("writer", "pusher", "reader", "triager")
ROLES = {
    "writer": "admin",
    "pusher": "write",
    "triager": "triage",
    "reader": "read",
    "stranger": "read",
    "outsider": "read",
}


class GitHub(GitHubCi, GitHubIssues):
    vendor = "github"
    repository_path = "/acme/app"
    pull_refs = "refs/pull"

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.shapes = Shapes(self.origin)
        self.url = self.shapes.url

    def api(self, request):
        or_404(request.path.startswith("/api/v3/") or request.path == "/api/graphql")
        if not request.headers.get("User-Agent"):
            self.violations.append(f"{request.method} {request.path} had no User-Agent")
            return Reply(403, "A request must have a User-Agent header.\n")
        version = request.headers.get("X-GitHub-Api-Version")
        if version not in VERSIONS:
            self.violations.append(f"{request.method} {request.path} had the version {version}")
        if version in self.settings["retiredVersions"]:
            raise HttpError(410, "This API version is no longer supported")
        if request.json() is None:
            raise HttpError(400, "Problems parsing JSON")
        if request.path.endswith(("/installation", "/access_tokens")):
            github_app.verify(request, self.directory / "app.pub")
        else:
            request.user = (
                self.user(request.credential) if request.scheme in ("bearer", "token") else None
            )
            if not request.user:
                raise HttpError(401, "Bad credentials")
            if (request.method, request.path) == ("POST", "/api/graphql"):
                return Reply(200, github_graphql.answer(self, request))
            if request.method != "GET" and request.user not in WRITERS:
                raise HttpError(403, "Resource not accessible by personal access token")
        return or_404(
            self.dispatch(request, request.path.removeprefix("/api/v3"), "/repos/(?i:acme/app)")
        )

    def rate_limit_reply(self, request):
        if request.path == "/api/graphql":
            error = {"type": "RATE_LIMITED", "message": "API rate limit exceeded"}
            headers = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 3}
            return Reply(200, {"errors": [error]}, headers)
        # GitHub's secondary rate limit. It is easy to mistake for a permission error, because its
        # status is 403 and the quota is not used up.
        headers = {
            "retry-after": 2,
            "x-ratelimit-remaining": 4000,
            "x-ratelimit-reset": int(time.time()) + 3600,
        }
        return Reply(403, {"message": "You have exceeded a secondary rate limit."}, headers)

    def pull(self, number):
        return or_404(next((pull for pull in self.pulls() if pull.number == int(number)), None))

    def merge_status(self, pull):
        status = self.status_apart_from_queue(pull)
        return "blocked" if status == "clean" and self.settings["queueBlocks"] else status

    def status_apart_from_queue(self, pull):
        jobs = [job for job in self.jobs.values() if job.sha == pull.head and not job.jobless]
        not_passed = {
            job.name for job in jobs if job.state not in ("success", "neutral", "skipped")
        }
        required = set(self.settings["required"])
        if self.settings["mergeStatus"]:
            return self.settings["mergeStatus"]
        if not pull.test_merge:
            return "dirty"
        if self.is_behind(pull):
            return "behind"
        if (
            self.lacks_approval(pull)
            or required & not_passed
            or required - {job.name for job in jobs}
        ):
            return "blocked"
        return "unstable" if not_passed else "clean"

    def can_merge(self, pull):
        return (
            pull.state == "open"
            and pull.test_merge
            and not pull.draft
            and self.status_apart_from_queue(pull) in ("clean", "unstable", "has_hooks")
        )

    def merge(self, pull, fields):
        if fields.get("merge_method") == "squash":
            parents = [pull.base_sha]
            title = f"{pull.title} (#{pull.number})"
            text = "\n".join(self.repository.messages(pull.head, pull.base_sha))
        else:
            parents = [pull.base_sha, pull.head]
            title = f"Merge pull request #{pull.number} from acme/{pull.branch}"
            text = pull.title
        self.commit_merge(
            pull,
            parents,
            f"{fields.get('commit_title') or title}\n\n{fields.get('commit_message', text)}",
        )

    @route("GET", "")
    def get_repository(self, request):
        is_admin = request.user == "writer"
        can_push = request.user in ("writer", "pusher")
        permissions = {
            "admin": is_admin,
            "maintain": is_admin,
            "push": can_push,
            "triage": can_push,
        }
        merge_settings = {
            "allow_squash_merge": True,
            "allow_merge_commit": True,
            "allow_rebase_merge": False,
            "allow_auto_merge": False,
            "delete_branch_on_merge": True,
        }
        return {
            **self.shapes.repository(),
            **({} if request.user == "reader" else merge_settings),
            "network_count": 0,
            "subscribers_count": 0,
            "permissions": permissions | {"pull": request.user != "app"},
        }

    @route("GET", "/branches/(.+)")
    def get_branch(self, _, name):
        sha = or_404(self.repository.branches().get(name))
        names = self.settings["required"][:1] if name == "main" else []
        checks = {
            "contexts": names,
            "checks": [{"context": context, "app_id": None} for context in names],
        }
        checks["enforcement_level"] = "non_admins" if names else "off"
        url = f"{self.shapes.api}/branches/{name}"
        return {
            "name": name,
            "commit": self.shapes.commit(sha, *self.repository.describe(sha)),
            "protected": bool(names),
            "protection": {"enabled": bool(names), "required_status_checks": checks},
            "protection_url": url + "/protection",
            "_links": {"self": url, "html": f"{self.web_url}/tree/{name}"},
        }

    @route("GET", "/rules/branches/(.+)")
    def list_rules(self, request, name):
        rules = {}
        if self.settings["approval"]:
            rules["pull_request"] = {
                "required_approving_review_count": 1,
                "required_review_thread_resolution": False,
                "dismiss_stale_reviews_on_push": False,
                "require_last_push_approval": False,
                "require_code_owner_review": self.settings["codeOwners"],
            }
        if self.settings["queue"]:
            rules["merge_queue"] = {
                "merge_method": "MERGE",
                "grouping_strategy": "ALLGREEN",
                "check_response_timeout_minutes": 60,
                "max_entries_to_build": 5,
                "max_entries_to_merge": 5,
                "min_entries_to_merge": 1,
                "min_entries_to_merge_wait_minutes": 5,
            }
        if self.settings["required"][1:] or self.settings["upToDate"]:
            rules["required_status_checks"] = {
                "required_status_checks": [
                    {"context": context} for context in self.settings["required"][1:]
                ],
                "strict_required_status_checks_policy": self.settings["upToDate"],
            }
        # These two rules fill the first page, so a client must paginate to find the others.
        listed = [{"type": "deletion"}, {"type": "non_fast_forward"}]
        listed += [{"type": kind, "parameters": parameters} for kind, parameters in rules.items()]
        source = {
            "ruleset_source_type": "Repository",
            "ruleset_source": "acme/app",
            "ruleset_id": 3,
        }
        return self.page(request, [rule | source for rule in listed if rules and name == "main"])

    @route("GET", r"/compare/(.+)\.\.\.(.+)")
    def compare(self, _, base, head):
        base, head = (
            or_404(self.repository.resolve(name.removeprefix("acme:"))) for name in (base, head)
        )
        common = or_404(self.repository.git("merge-base", base, head))
        behind, ahead = map(
            int,
            self.repository.git("rev-list", "--left-right", "--count", f"{base}...{head}").split(),
        )
        if ahead:
            status = "diverged" if behind else "ahead"
        else:
            status = "behind" if behind else "identical"
        return {
            "status": status,
            "ahead_by": ahead,
            "behind_by": behind,
            "total_commits": ahead,
            "base_commit": self.shapes.commit(base, *self.repository.describe(base)),
            "merge_base_commit": self.shapes.commit(common, *self.repository.describe(common)),
        }

    @route("GET", "/collaborators/([^/]+)")
    def check_collaborator(self, _, login):
        or_404(login in COLLABORATORS)
        return Reply(204, b"")

    @route("GET", "/collaborators/([^/]+)/permission")
    def get_permission(self, _, login):
        name = or_404(next((name for name in LOGINS if LOGINS[name] == login), None))
        role = ROLES.get(name, "")
        return {
            # This field has only the older roles, so it shows `triage` as `read`.
            "permission": "read" if role == "triage" else role or "none",
            "role_name": role,
            "user": self.shapes.user(name) | {"role_name": role},
        }

    @route("GET", "/pulls")
    def list_pulls(self, request):
        state = request.query.get("state", "open")
        head = request.query.get("head", "")
        pulls = [
            pull
            for pull in self.pulls()[:: 1 if request.query.get("direction") == "asc" else -1]
            if state in ("all", "open" if pull.state == "open" else "closed")
            # GitHub ignores a `head` filter that has no owner.
            and (":" not in head or head == self.shapes.head_label(pull))
            and request.query.get("base", pull.base) == pull.base
        ]
        return self.page(
            request,
            pulls,
            lambda page_items: [
                self.shapes.listed_pull(pull, self.read(pull, "list")[0]) for pull in page_items
            ],
        )

    @route("POST", "/pulls")
    def create_pull(self, request):
        fields = request.json()
        branches = self.repository.branches()
        if missing := [name for name in ("base", "head", "title") if not fields.get(name)]:
            raise validation_error(f"{', '.join(missing)} not supplied")
        check_lengths(fields)
        branch = fields["head"].removeprefix("acme:")
        base = fields["base"]
        if branch not in branches or base not in branches:
            raise validation_error("head or base is invalid")
        if self.open_pull_from(branch, base):
            raise validation_error(f"A pull request already exists for acme:{branch}.")
        if self.repository.contains(branches[base], branches[branch]):
            raise validation_error(f"No commits between {base} and {branch}")
        pull = self.open_pull(request.user, branch, base)
        pull.draft = fields.get("draft", False)
        pull.title = self.scan_title(fields["title"])
        pull.body = self.scan_body(fields.get("body")) or ""
        return Reply(201, self.shapes.pull(pull, pull.head, None))

    @route("GET", r"/pulls/(\d+)")
    def get_pull(self, request, number):
        pull = self.pull(number)
        shown = self.shapes.pull(pull, *self.read(pull))
        if request.headers.get("X-GitHub-Api-Version") != VERSIONS[0]:
            del shown["merge_commit_sha"]
        return shown

    @route("GET", "/labels")
    def list_labels(self, request):
        return self.page(request, [{"name": name} for name in LABELS])

    @route("GET", "/teams")
    def list_teams(self, request):
        return self.page(request, [{"name": name.title(), "slug": name} for name in TEAMS])

    @route("POST", r"/pulls/(\d+)/requested_reviewers")
    def request_reviews(self, request, number):
        pull = self.pull(number)
        users = request.json().get("reviewers", [])
        teams = request.json().get("team_reviewers", [])
        if pull.author in users:
            raise HttpError(422, "Review cannot be requested from pull request author.")
        if set(users) - set(COLLABORATORS) or set(teams) - set(TEAMS):
            raise HttpError(422, "Reviews may only be requested from collaborators.")
        pull.reviewers = list(dict.fromkeys(pull.reviewers + users + teams))
        return Reply(201, self.shapes.listed_pull(pull, pull.head))

    @route("PATCH", r"/pulls/(\d+)")
    def update_pull(self, request, number):
        pull = self.pull(number)
        fields = request.json()
        check_lengths(fields)
        if "state" in fields and pull.state == "merged":
            raise validation_error("state cannot be changed. The pull request has been merged.")
        title = self.scan_title(fields.get("title"))
        self.edit(pull, request.user, title, self.scan_body(fields.get("body")))
        if fields.get("state") == "closed":
            self.close(pull, request.user)
        elif fields.get("state") == "open":
            self.reopen(pull, request.user)
        return self.shapes.pull(pull, *pull.stale_reads.get("one", (pull.head, pull.shown_status)))

    @route("PUT", r"/pulls/(\d+)/merge")
    def merge_pull(self, request, number):
        pull = self.pull(number)
        fields = request.json()
        if not self.check_expected_head(pull, fields.get("sha")):
            raise HttpError(409, "Head branch was modified. Review and try the merge again.")
        if self.settings["queue"]:
            self.violations.append(f"a merge of {number} that bypassed the merge queue")
            raise HttpError(405, "Changes must be made through the merge queue")
        if pull.state != "open" or not pull.test_merge or self.merge_status(pull) == "dirty":
            raise HttpError(405, "Pull Request is not mergeable")
        if fields.get("merge_method", "merge") not in ("merge", "squash"):
            raise HttpError(405, "This merge method is not allowed on this repository.")
        # GitHub silently lets an administrator bypass the requirements.
        if not self.can_merge(pull):
            self.violations.append(f"a merge of {number} while it was {self.merge_status(pull)}")
        self.merge(pull, fields)
        return {
            "sha": pull.merge_commit,
            "merged": True,
            "message": "Pull Request successfully merged",
        }

    @route("GET", r"/pulls/(\d+)/reviews")
    def list_reviews(self, request, number):
        pull = self.pull(number)
        reviews = [
            self.shapes.review(pull, comment)
            for comment in pull.comments
            if comment.kind in ("review", "inline")
        ]
        reviews += [self.shapes.review(pull, approval) for approval in pull.approvals]
        return self.page(request, reviews)

    @route("GET", r"/pulls/(\d+)/comments")
    def list_inline_comments(self, request, number):
        pull = self.pull(number)
        return self.page(
            request,
            [
                self.shapes.inline(pull, comment)
                for comment in pull.comments
                if comment.kind == "inline"
            ],
        )

    @route("GET", "/installation")
    def get_installation(self, _):
        return self.shapes.installation()

    @route("POST", "^/app/installations/70/access_tokens")
    def create_token(self, request):
        if request.json().get("repositories", ["app"]) != ["app"]:
            raise validation_error(
                "There is a repository that the installation cannot reach", "Installation"
            )
        token = "ghs_" + secrets.token_hex(18)
        self.app_tokens[token] = time.time() + self.settings["tokenSeconds"]
        return Reply(
            201,
            {
                "token": token,
                "expires_at": timestamp(self.app_tokens[token]),
                "permissions": APP_PERMISSIONS,
            },
        )
