"""The part of GitHub's GraphQL API that merges, approvals, review threads and triggers need.

As on GitHub, an error has the HTTP status 200.
"""

import re

from clock import timestamp
from forge import Forge
from model import WRITERS
from web import PAGE_SIZE, HttpError, Json

TYPES = {
    "owner": "String!",
    "name": "String!",
    "number": "Int!",
    "after": "String",
    "id": "ID!",
    "head": "GitObjectID!?",
}


def graphql_error(kind, message, data=None):
    return HttpError(200, data=data, errors=[{"type": kind, "message": message}])


def answer(forge, request):
    query = request.json().get("query", "")
    variables = request.json().get("variables") or {}
    for name in set(re.findall(r"\$(\w+)", query)):
        is_declared = name in TYPES and re.search(rf"\${name}\s*:\s*{TYPES[name]}[\s,)]", query)
        value = variables.get(name, "" if name == "after" else None)
        if not is_declared or not isinstance(value, int if name == "number" else str):
            raise graphql_error(
                "INVALID", f"Variable ${name} is undeclared, or has the wrong type or value"
            )
    if query.lstrip().startswith("mutation"):
        mutate = dequeue if "dequeuePullRequest" in query else enqueue
        data = mutate(forge, request.user, query, variables)
    elif "issueOrPullRequest" in query:
        data = issue_or_pull_request(forge, query, variables)
    else:
        pull = next(
            (pull for pull in forge.pulls() if pull.number == variables.get("number")), None
        )
        if not pull or (variables.get("owner"), variables.get("name")) != ("acme", "app"):
            raise graphql_error(
                "NOT_FOUND",
                "Could not resolve to a PullRequest",
                {"repository": {"pullRequest": None}},
            )
        queue = {"isMergeQueueEnabled": forge.settings["queue"], "isInMergeQueue": pull.queued}
        # This fake requires approvals through a ruleset, not through branch protection.
        rule = {"requiredApprovingReviewCount": None, "requiresCodeOwnerReviews": False}
        removals = [{"reason": pull.removal_reason}] if pull.removal_reason else []
        is_open = pull.state == "open"
        base = {"refUpdateRule": rule}
        fields = {
            "id": f"PR_{pull.number}",
            "mergeQueueEntry": queue_entry(pull),
            "baseRef": base,
            "mergeCommit": pull.merge_commit and {"oid": pull.merge_commit},
            "potentialMergeCommit": {"oid": pull.test_merge}
            if is_open and pull.test_merge
            else None,
            "timelineItems": {"nodes": removals},
            "reviewThreads": review_threads(pull, int(variables.get("after", 0))),
            **queue,
        }
        data = {"repository": {"pullRequest": fields}}
    # Each list has items of one type, so a fragment is the same as its fields.
    query = re.sub(r"\.\.\. on \w+ \{([^{}]*)\}", r"\1", query)
    tokens = re.findall(r"\w+|[{}]", re.sub(r"\([^)]*\)", "", query).partition("{")[2])
    return {"data": select(tokens, data)}


def issue_or_pull_request(forge: Forge, query: str, variables: Json) -> Json:
    # The result is a union, so its fields can be selected only in a fragment.
    if not re.search(r"issueOrPullRequest\s*\([^)]*\)\s*\{\s*\.\.\. on Comment \{", query):
        raise graphql_error("INVALID", "Only issueOrPullRequest { ... on Comment { } } is known")
    issue = forge.issues.get(variables.get("number"))
    if not issue or (variables.get("owner"), variables.get("name")) != ("acme", "app"):
        raise graphql_error(
            "NOT_FOUND",
            "Could not resolve to an issue or pull request",
            {"repository": {"issueOrPullRequest": None}},
        )
    fields = {"lastEditedAt": issue.body_edited and timestamp(issue.body_edited)}
    return {"repository": {"issueOrPullRequest": fields}}


def review_threads(pull, start):
    threads = [
        {
            "isResolved": comment.resolved,
            "comments": {"nodes": [{"id": f"pulls/comments_{comment.id}"}]},
        }
        for comment in pull.comments
        if comment.kind == "inline"
    ]
    end = start + PAGE_SIZE
    page_info = {"hasNextPage": end < len(threads), "endCursor": str(end)}
    return {"pageInfo": page_info, "nodes": threads[start:end]}


def queue_entry(pull):
    return {"id": f"MQE_{pull.number}", "position": 1, "state": "QUEUED"} if pull.queued else None


def enqueue(forge, user, query, variables):
    def enqueue_error(kind, message):
        return graphql_error(kind, message, {"enqueuePullRequest": None})

    if not re.search(
        r"enqueuePullRequest\s*\(\s*input\s*:\s*\{[^}]*pullRequestId\s*:\s*\$id\b", query
    ):
        raise graphql_error(
            "INVALID", "Only enqueuePullRequest(input: {pullRequestId: $id}) is known"
        )
    pull = next((pull for pull in forge.pulls() if f"PR_{pull.number}" == variables["id"]), None)
    if user not in WRITERS:
        raise enqueue_error("FORBIDDEN", "Resource not accessible by personal access token")
    if not pull:
        raise enqueue_error("NOT_FOUND", "Could not resolve to a node with that global id")
    if not forge.check_expected_head(
        pull, re.search(r"expectedHeadOid\s*:\s*\$head\b", query) and variables["head"]
    ):
        raise enqueue_error("UNPROCESSABLE", "Pull request head does not match the expected head")
    if pull.queued:
        raise enqueue_error("UNPROCESSABLE", "Pull request is already in the queue")
    if not forge.settings["queue"] or not forge.can_merge(pull):
        raise enqueue_error("UNPROCESSABLE", "Pull request cannot be added to a merge queue")
    pull.queued = True
    return {"enqueuePullRequest": {"clientMutationId": None, "mergeQueueEntry": queue_entry(pull)}}


def dequeue(forge: Forge, user: str, query: str, variables: dict[str, str]) -> dict[str, object]:
    if not re.search(r"dequeuePullRequest\s*\(\s*input\s*:\s*\{\s*id\s*:\s*\$id\b", query):
        raise graphql_error("INVALID", "Only dequeuePullRequest(input: {id: $id}) is known")
    pull = next((pull for pull in forge.pulls() if f"PR_{pull.number}" == variables["id"]), None)
    if user not in WRITERS or not pull or not pull.queued:
        raise graphql_error(
            "UNPROCESSABLE", "Could not dequeue the pull request", {"dequeuePullRequest": None}
        )
    forge.dequeue(pull, by_person=True)
    return {"dequeuePullRequest": {"clientMutationId": None}}


def select(tokens, value):
    """Consumes one selection set from `tokens`, and returns the selected fields of `value`."""
    if isinstance(value, list):
        items = [select(list(tokens), item) for item in value]
        select(tokens, None)
        return items
    chosen = {}
    while (name := tokens.pop(0)) != "}":
        if value is not None and name not in value:
            raise graphql_error("INVALID", f"Field '{name}' doesn't exist")
        chosen[name] = value and value[name]
        if tokens[0] == "{":
            tokens.pop(0)
            chosen[name] = select(tokens, chosen[name])
        elif isinstance(chosen[name], dict):
            raise graphql_error("INVALID", f"Field '{name}' must have selections")
    return value and chosen
