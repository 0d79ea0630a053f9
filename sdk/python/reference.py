"""Prints docs/reference/python-api.md, from the package's source and docstrings."""

import ast
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).parent / "src/zeroshot"
MODULES = (
    "client targets documents request run results report inbox profiles merge_plans triggers "
    "notifications cache keys users rules servers spend errors"
)
MAX_LINE_LENGTH = 100
INTRODUCTION = """\
# Python reference

Generated from the SDK's docstrings; do not edit. [Python](../integrations.md#python-sdk) is the
guide. Every class is imported from `zeroshot`, and those with fields are frozen. A moment in time
is an `int`, in milliseconds since the Unix epoch. Merge plans, triggers and notifications use a
`str` in RFC 3339 instead, such as `2027-01-31T09:00:00Z`."""

Function = ast.FunctionDef | ast.AsyncFunctionDef


def page() -> str:
    parts = [part for module in MODULES.split() for part in render_module(module)]
    return "\n\n".join([INTRODUCTION, *parts]) + "\n"


def render_module(name: str) -> Iterator[str]:
    module = ast.parse((PACKAGE / f"{name}.py").read_text())
    yield f"## {ast.get_docstring(module)}"
    private: dict[str, list[ast.stmt]] = {}
    for node in module.body:
        match node:
            case ast.AnnAssign(annotation=ast.Name("TypeAlias")):
                yield code_block([ast.unparse(node).replace(": TypeAlias", "")])
            case ast.ClassDef(name) if name.startswith("_"):
                private[name] = node.body
            case ast.ClassDef():
                yield from render_class(node, private)


def render_class(node: ast.ClassDef, private: dict[str, list[ast.stmt]]) -> Iterator[str]:
    """Yields a class's documentation. Members of a private base are shown as the class's own."""
    bases = [ast.unparse(base) for base in node.bases]
    body = [member for base in bases for member in private.get(base, [])] + node.body
    lines = [f"class {node.name}({', '.join(b for b in bases if b not in private)})"]
    lines[0] = lines[0].removesuffix("()")
    methods = []
    for member in body:
        match member:
            case ast.AnnAssign():
                lines.append(f"    {ast.unparse(member)}")
            case ast.FunctionDef("__init__") if "'Client'" not in ast.unparse(member.args):
                lines += [f"    {line}" for line in signature(member)]
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) if not name.startswith("_"):
                methods += [
                    f"#### {node.name}.{name}",
                    code_block(signature(member)),
                    docstring_of(member),
                ]
    yield from [f"### {node.name}", code_block(lines), docstring_of(node), *methods]


def signature(function: Function) -> list[str]:
    decorators = [f"@{ast.unparse(decorator)}" for decorator in function.decorator_list]
    head = f"{'async ' * isinstance(function, ast.AsyncFunctionDef)}def {function.name}("
    tail = f") -> {ast.unparse(function.returns or ast.Constant(None))}"
    params = list(parameters(function.args))
    line = head + ", ".join(params) + tail
    wrapped = [head, *(f"    {param}," for param in params), tail]
    return decorators + ([line] if len(line) <= MAX_LINE_LENGTH else wrapped)


def parameters(arguments: ast.arguments) -> Iterator[str]:
    def show(name: ast.arg, default: ast.expr | None) -> str:
        return ast.unparse(name) + (f" = {ast.unparse(default)}" if default else "")

    required = [None] * (len(arguments.args) - len(arguments.defaults))
    yield from map(show, arguments.args[1:], [*required[1:], *arguments.defaults])
    if arguments.kwonlyargs:
        yield from ["*", *map(show, arguments.kwonlyargs, arguments.kw_defaults)]
    if arguments.kwarg:
        yield f"**{ast.unparse(arguments.kwarg)}"


def docstring_of(node: ast.ClassDef | Function) -> str:
    docstring = ast.get_docstring(node)
    assert docstring, f"{node.name} has no docstring"
    return docstring


def code_block(lines: list[str]) -> str:
    return "\n".join(["```python", *lines, "```"])


if __name__ == "__main__":
    print(page(), end="")
