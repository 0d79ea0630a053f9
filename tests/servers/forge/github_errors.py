"""GitHub's error replies."""

from web import HttpError


def validation_error(message, resource="PullRequest"):
    errors = [{"resource": resource, "code": "custom", "message": message}]
    return HttpError(
        422, "Validation Failed", errors=errors, documentation_url="https://docs.github.com/rest"
    )


def or_404(value):
    if not value:
        raise HttpError(404, "Not Found")
    return value


def check_lengths(fields, resource="PullRequest"):
    for name, max_length in (("title", 256), ("body", 65536)):
        if len(fields.get(name) or "") > max_length:
            raise validation_error(
                f"{name} is too long (maximum is {max_length} characters)", resource
            )
