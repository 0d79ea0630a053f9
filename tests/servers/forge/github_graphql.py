"""Just enough GraphQL for the merge queue and approvals. As on GitHub, an error comes with status 200."""

import re

from forge import WRITERS, Forge
from web import Refusal

TYPES = {"owner": "String!", "name": "String!", "number": "Int!", "id": "ID!", "head": "GitObjectID!?"}


def error(kind, message, data=None):
    return Refusal(200, data=data, errors=[{"type": kind, "message": message}])


def answer(forge, request):
    query, variables = request.json().get("query", ""), request.json().get("variables") or {}
    for name in set(re.findall(r"\$(\w+)", query)):
        is_declared = name in TYPES and re.search(rf"\${name}\s*:\s*{TYPES[name]}[\s,)]", query)
        if not is_declared or not isinstance(variables.get(name), int if name == "number" else str):
            raise error("INVALID", f"Variable ${name} is undeclared, or has the wrong type or value")
    if query.lstrip().startswith("mutation"):
        data = (dequeue if "dequeuePullRequest" in query else enqueue)(forge, request.user, query, variables)
    else:
        pull = next((pull for pull in forge.pulls() if pull.number == variables.get("number")), None)
        if not pull or (variables.get("owner"), variables.get("name")) != ("acme", "app"):
            raise error("NOT_FOUND", "Could not resolve to a PullRequest", {"repository": {"pullRequest": None}})
        queue = {"isMergeQueueEnabled": forge.settings["queue"], "isInMergeQueue": pull.queued}
        # The stand-in asks for approvals in a ruleset, and not in the branch's protection.
        rule = {"requiredApprovingReviewCount": None, "requiresCodeOwnerReviews": False}
        base = {"refUpdateRule": rule}
        found = {"id": f"PR_{pull.number}", "mergeQueueEntry": entry(pull), "baseRef": base, **queue}
        data = {"repository": {"pullRequest": found}}
    words = re.findall(r"\w+|[{}]", re.sub(r"\([^)]*\)", "", query).partition("{")[2])
    return {"data": select(words, data)}


def entry(pull):
    return {"id": f"MQE_{pull.number}", "position": 1, "state": "QUEUED"} if pull.queued else None


def enqueue(forge, user, query, variables):
    def refuse(kind, message):
        return error(kind, message, {"enqueuePullRequest": None})

    if not re.search(r"enqueuePullRequest\s*\(\s*input\s*:\s*\{[^}]*pullRequestId\s*:\s*\$id\b", query):
        raise error("INVALID", "Only enqueuePullRequest(input: {pullRequestId: $id}) is known")
    pull = next((pull for pull in forge.pulls() if f"PR_{pull.number}" == variables["id"]), None)
    if user not in WRITERS:
        raise refuse("FORBIDDEN", "Resource not accessible by personal access token")
    if not pull:
        raise refuse("NOT_FOUND", "Could not resolve to a node with that global id")
    if not forge.require_sha(pull, re.search(r"expectedHeadOid\s*:\s*\$head\b", query) and variables["head"]):
        raise refuse("UNPROCESSABLE", "Pull request head does not match the expected head")
    if pull.queued:
        raise refuse("UNPROCESSABLE", "Pull request is already in the queue")
    if not forge.settings["queue"] or not forge.is_ready(pull):
        raise refuse("UNPROCESSABLE", "Pull request cannot be added to a merge queue")
    pull.queued = True
    return {"enqueuePullRequest": {"clientMutationId": None, "mergeQueueEntry": entry(pull)}}


def dequeue(forge: Forge, user: str, query: str, variables: dict[str, str]) -> dict[str, object]:
    if not re.search(r"dequeuePullRequest\s*\(\s*input\s*:\s*\{\s*id\s*:\s*\$id\b", query):
        raise error("INVALID", "Only dequeuePullRequest(input: {id: $id}) is known")
    pull = next((pull for pull in forge.pulls() if f"PR_{pull.number}" == variables["id"]), None)
    if user not in WRITERS or not pull or not pull.queued:
        raise error("UNPROCESSABLE", "Could not dequeue the pull request", {"dequeuePullRequest": None})
    pull.queued = False
    return {"dequeuePullRequest": {"clientMutationId": None}}


def select(words, value):
    """Takes one selection from the words, and gives those members of the value."""
    chosen = {}
    while (name := words.pop(0)) != "}":
        if value is not None and name not in value:
            raise error("INVALID", f"Field '{name}' doesn't exist")
        chosen[name] = value and value[name]
        if words[0] == "{":
            words.pop(0)
            chosen[name] = select(words, chosen[name])
        elif isinstance(chosen[name], dict):
            raise error("INVALID", f"Field '{name}' must have selections")
    return value and chosen
