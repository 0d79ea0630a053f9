"""Finds the side effects that a text would trigger on a forge.

The effects are mentions, closed issues, GitLab's quick actions and skipped CI. Where a vendor's
documentation is unclear, the text counts as triggering the effect.
"""

import html
import re

MENTION = re.compile(r"(?<![A-Za-z0-9])@([A-Za-z0-9][\w-]*(?:[./][\w-]+)*)")
ISSUE_REFERENCE = r"(?:(?:[\w.-]+/)*[\w.-]*#|GH-|GL-|https?://\S+/(?:issues|work_items|pull)/)(\d+)"
CLOSING_PHRASE = {
    "github": rf"\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):?\s+{ISSUE_REFERENCE}",
    "gitlab": r"\b(?:(?:clos|resolv)(?:e[sd]?|ing)|fix(?:e[sd]|ing)?|implement(?:s|ed|ing)?):? +"
    rf"(?:(?:issues? +)?{ISSUE_REFERENCE}[ ,]*(?:and +)?)+",
}
SKIP_CI = {
    "github": r"\[(?:skip ci|ci skip|no ci|skip actions|actions skip)\]|^skip-checks: ?true",
    "gitlab": r"\[(?:skip[ _-]ci|ci[ _-]skip)\]",
}
QUICK_ACTION = re.compile(
    r"/((?:un|re)?(?:approve|assign|assign_reviewer|label|lock|subscribe)|award|cc|clone"
    r"|close|confidential|done|draft|due|duplicate|estimate|merge|milestone|move|react|ready"
    r"|rebase|relate|reopen|request_review|reviewer|run_pipeline|shrug|spend|submit_review"
    r"|tableflip|target_branch|title|todo|weight)(?: .*|\s*)",
    re.IGNORECASE,
)


def lines_outside_fences(text):
    """Yields each line, or None in place of a line that is part of a fenced code block."""
    fence = None
    for line in text.replace("\r", "").split("\n"):
        if fence:
            if re.fullmatch(rf" {{0,3}}{fence}{fence[0]}*\s*", line):
                fence = None
            yield None
        elif opening := re.match(r" {0,3}(`{3,}(?!.*`)|~{3,})", line):
            fence = opening[1]
            yield None
        else:
            yield line


def strip_code(vendor, markdown):
    """Returns the text without code and HTML comments.

    HTML entities are decoded, because the forges decode them before they look for mentions.
    """
    text = "\n".join(line or "" for line in lines_outside_fences(markdown))
    text = re.sub(r"(?:\A|\n\n)(?: {4}.*(?:\n|\Z))+", "\n\n", text)
    if vendor == "gitlab":  # On GitHub a backslash does not stop a mention.
        text = text.replace("\\@", " ")
    code = r"(?<![`\\])(`+)(?!`)(?:(?!\n\n).)+?(?<!`)\1(?!`)|<!--.*?-->|<(code|pre)>.*?</\2>"
    return html.unescape(re.sub(code, "\0", text, flags=re.DOTALL))


def mentions(text):
    return [f"mention {name}" for name in MENTION.findall(text)]


def closings(vendor, text):
    phrases = re.finditer(CLOSING_PHRASE[vendor], text, re.IGNORECASE)
    return [
        f"close {number}"
        for phrase in phrases
        for number in re.findall(ISSUE_REFERENCE, phrase[0], re.IGNORECASE)
    ]


def quick_actions(markdown):
    """Returns the quick actions, and the text that GitLab stores after removing their lines."""
    lines = markdown.replace("\r", "").split("\n")
    matches = [QUICK_ACTION.fullmatch(line or "") for line in lines_outside_fences(markdown)]
    kept = "\n".join(line for line, action in zip(lines, matches, strict=True) if not action)
    return [f"quick /{action[1].lower()}" for action in matches if action], kept.rstrip()


def skips_ci(vendor, message):
    return ["skip ci"] if re.search(SKIP_CI[vendor], message, re.IGNORECASE | re.MULTILINE) else []
