"""The forge's bare Git repository. Nothing is cached, because tests also change it on disk."""

import os
import subprocess

from web import Reply

ZERO_SHA = "0" * 40


class Repository:
    def __init__(self, path):
        self.path = path
        self.environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        for role in ("AUTHOR", "COMMITTER"):
            self.environment |= {
                f"GIT_{role}_NAME": "Forge",
                f"GIT_{role}_EMAIL": "forge@example.com",
            }

    def run(self, *arguments, data=b"", **environment):
        command = ["git", "--git-dir", self.path, *arguments]
        return subprocess.run(
            command,
            input=data,
            capture_output=True,
            check=False,
            env=self.environment | environment,
        )

    def git(self, *arguments, data=b""):
        """Runs Git, and returns its output, or None if it failed."""
        result = self.run(*arguments, data=data)
        return None if result.returncode else result.stdout.decode(errors="replace").strip()

    def branches(self):
        lines = self.git(
            "for-each-ref", "--format=%(refname:strip=2) %(objectname)", "refs/heads"
        ).splitlines()
        return dict(line.split(" ") for line in lines)

    def resolve(self, name):
        return self.git("rev-parse", "--verify", "--end-of-options", name + "^{commit}")

    def contains(self, commit, ancestor):
        return self.git("merge-base", "--is-ancestor", ancestor, commit) is not None

    def merged_tree(self, base, head):
        """Returns the tree of the merged commits, or None if they conflict."""
        return self.git("merge-tree", "--write-tree", base, head)

    def commit(self, tree, parents, message):
        return self.git(
            "commit-tree", tree, *(f"-p{parent}" for parent in parents), data=message.encode()
        )

    def create_test_merge(self, base, head):
        """Returns a new merge commit that is on no branch, or None if the commits conflict."""
        tree = self.merged_tree(base, head)
        return tree and self.commit(tree, [base, head], f"Merge {head} into {base}")

    def describe(self, commit):
        """Returns the commit's tree, parents and message."""
        tree, parents, message = self.git(
            "show", "--no-patch", "--format=%T%x00%P%x00%B", commit
        ).split("\0")
        return tree, parents.split(), message

    def commits(self, head: str, *known: str) -> list[str]:
        """Returns the commits that `head` contains and `known` do not, oldest first."""
        return self.git("rev-list", "--reverse", head, "--not", *known).split()

    def messages(self, head, *known):
        """Returns the messages of the commits that `head` contains and `known` do not."""
        return [
            text
            for text in self.git("log", "-z", "--format=%B", head, "--not", *known).split("\0")
            if text
        ]

    def serve(self, request, path):
        """Answers a request of Git's smart HTTP protocol."""
        result = self.run(
            *("-c", "receive.hideRefs=refs/pull", "-c", "receive.hideRefs=refs/merge-requests"),
            *(
                "-c",
                "receive.autogc=false",
                "-c",
                "uploadpack.allowAnySHA1InWant=true",
                "http-backend",
            ),
            data=request.body,
            GIT_PROJECT_ROOT=str(self.path.parent),
            GIT_HTTP_EXPORT_ALL="1",
            GIT_PROTOCOL=request.headers.get("Git-Protocol", ""),
            CONTENT_TYPE=request.headers.get("Content-Type", ""),
            PATH_INFO=f"/{self.path.name}/{path}",
            QUERY_STRING=request.search,
            REMOTE_USER=request.user,
            REQUEST_METHOD=request.method,
        )
        head, _, content = result.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return Reply(int(headers.pop("Status", "200")[:3]), content, headers)


def ref_updates(push):
    """Yields the old commit, new commit and ref of each update in the body of a push."""
    start = 0
    while size := int(push[start : start + 4] or b"0", 16):
        fields = push[start + 4 : start + size].partition(b"\0")[0].decode().split()
        if len(fields) == 3:
            yield fields
        start += size
