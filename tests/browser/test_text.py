"""Tests the rendering of Markdown and of source code, with ordinary and with hostile text."""

from playwright.sync_api import expect

# This draws each text as the UI does, and counts the elements that it takes.
COUNT_ELEMENTS = """async (texts) => {
    const { render } = await import("./lib/dom.js");
    const { markdown } = await import("./lib/markdown.js");
    const box = document.body.appendChild(document.createElement("div"));
    return texts.map((text) => {
        render(box, markdown(text));
        return box.textContent.includes("END") ? box.querySelectorAll("*").length : null;
    });
}"""

TASK = """# Export
Use **CSV** in orders.py; see <https://example.test/a> and [mail](mailto:a@example.test).

1. one
2. two

| Name | Total |
| --- | --: |
| Ada | 30 |

```python
return 1
```
$ rm *.a *.b
"""
HOSTILE_LINES = [
    "<img src=x onerror=alert(1)> <script>alert(2)</script> <!-- hidden -->",
    "[a](javascript:alert(3)) [b](JaVaScRiPt:alert(4)) <javascript:alert(5)>",
    "[c](data:text/html,x) [d](//example.test) [e](#/keys) ftp://example.test",
    "[hidden]: https:unseen",
]


def test_markdown_and_code_are_rendered_and_hostile_text_stays_text(admin, page, target):
    image = "![logo](https://example.test/logo.png) a&#x202e;b"
    task = "\n\n".join([TASK, *HOSTILE_LINES, image])
    long_line = "head -c 1000000 /dev/zero | tr '\\0' '(' > b.js"
    many_lines = "seq 2000000 > c.txt"
    steps = [
        {"step": "write", "run": f"echo 'return \"<b>\u202e\"' > a.py; {long_line}; {many_lines}"},
        {"command": "check", "run": "echo '__init__ **failed**'; false"},
    ]
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    admin.open(f"runs/{target.finish(steps, task=task)}")

    asked = admin.region("What was asked").locator("markdown-text")
    expect(asked.get_by_role("heading")).to_have_text("Export")
    expect(asked.get_by_role("listitem")).to_have_text(["one", "two"])
    expect(asked.get_by_role("cell")).to_have_text(["Ada", "30"])
    expect(asked.locator("pre")).to_have_text(["return 1", "$ rm *.a *.b"])
    expect(asked.locator("[data-syntax=keyword]")).to_have_text("return")
    for text in [*HOSTILE_LINES, "a\u2039U+202E\u203ab"]:
        expect(asked).to_contain_text(text)
    expect(asked.locator("img, script")).to_have_count(0)
    links = asked.locator("a").evaluate_all("(all) => all.map((a) => [a.href, a.rel])")
    addresses = ["https://example.test/a", "mailto:a@example.test", "https://example.test/logo.png"]
    assert links == [[address, "noopener noreferrer"] for address in addresses]

    # A program's output is not Markdown.
    expect(admin.region("Verdicts")).to_contain_text("__init__ **failed**")

    change = admin.region("What changed")
    expect(change).to_contain_text("This is only its beginning.")
    expect(change).to_contain_text("more characters")
    expect(change.locator("[data-syntax=string]")).to_have_text('"<b>\u2039U+202E\u203a"')
    assert admin.element_count() < 1000
    assert all(url.startswith(target.origin) for url in urls)
    grammars = {url.rpartition("/")[2] for url in urls if "/prism/" in url}
    assert grammars == {"prism-core.min.js", "prism-python.min.js"}

    # Text that is too deep or too large is one plain paragraph, from which nothing is missing.
    extremes = [
        f"{'> ' * 5000} END",
        f"{'- ' * 5000} END",
        f"{'*a ' * 1000}END{' a*' * 1000}",
        f"{'http://a.b/(' * 2500} END",
        f"{'`a` ' * 8000} END",
        f"{'*a* ' * 20_000} END",
    ]
    assert page.evaluate(COUNT_ELEMENTS, extremes) == [2] * len(extremes)
