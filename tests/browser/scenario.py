"""Graphs and scripted turns for the fake agent.

In the main scenario, a change is rejected once, repaired and then accepted.
"""

TITLE = "Let users export orders as CSV"
TASK = "Let users export their orders as CSV, with a header row. Spreadsheets must read it back."
REJECTION_MESSAGE = (
    "A comma in a customer's name splits the row: `Lovelace, Ada` becomes two columns, and the "
    "total lands under the wrong header. Use the csv module instead of joining fields."
)
REJECTION_TEXT = REJECTION_MESSAGE.replace("`", "")
SUMMARY = """Added `to_csv` to `orders.py`.

- It writes a **header row**, and then a row for each order.
- `test_orders.py` covers the format."""
REPRODUCTION = """python3 -c 'from orders import *; print(to_csv([(1, "a, b", 2)]))' | grep '"'"""

ORDERS = '''"""A customer's orders."""

from typing import NamedTuple


class Order(NamedTuple):
    id: int
    customer: str
    total: int
'''
FILES = {"README.md": "# Shop\n\nOrders and their totals.\n", "orders.py": ORDERS}

FIRST_ATTEMPT = f"""{ORDERS}

def to_csv(orders):
    rows = [Order._fields, *orders]
    return "".join(",".join(map(str, row)) + "\\n" for row in rows)
"""
IMPORTS = "import csv\nimport io\n"
REPAIR = f"""{ORDERS.replace("from typing", IMPORTS + "from typing")}

def to_csv(orders):
    text = io.StringIO()
    csv.writer(text).writerows([Order._fields, *orders])
    return text.getvalue()
"""
TESTS = """import unittest

from orders import Order, to_csv


class Export(unittest.TestCase):
    def test_it_has_a_header_and_a_row_for_each_order(self):
        lines = to_csv([Order(1, "Ada", 30)]).splitlines()
        self.assertEqual(lines, ["id,customer,total", "1,Ada,30"])
"""
RUN_TESTS = "python3 -B -m unittest"


def steps(delivery="push"):
    reviews = [
        {"review": "acceptance", "prompt": "Check that it does what the task asks."},
        {"review": "code", "prompt": "Reject what a careful maintainer would not merge."},
    ]
    one_round = [
        {"step": "worker", "prompt": "Make the change that the task asks for."},
        {"recheck": "recheck"},
        {"parallel": "review", "steps": reviews},
        {"command": "tests", "run": RUN_TESTS},
        {"deliver": delivery},
    ]
    return [{"loop": "change", "rounds": 5, "steps": one_round}]


def verdict(label, message, **fields):
    diagnostic = {"message": message} | fields
    return {"output": None, "signals": {"verdict": label}, "diagnostic": diagnostic}


def turns(**pauses):
    """Returns the fake agent's turns for the main scenario.

    `pauses` maps a turn's name to a shell command that runs after the turn's first action. The
    names are `write`, `accept`, `reject`, `repair` and `approve`.
    """

    def turn(name, when, actions, **rest):
        pause = {"silent": pauses.get(name, "true")}
        return {"when": when, "do": [actions[0], pause, *actions[1:]], **rest}

    write = [
        {"say": "I will read how orders are stored, then add the export beside them."},
        {"bash": "grep -n 'class Order' -A3 orders.py"},
        {"write": "orders.py", "text": FIRST_ATTEMPT},
        {"write": "test_orders.py", "text": TESTS},
        {"bash": RUN_TESTS},
    ]
    repair = [
        {"say": "The reviewer is right: fields need quoting. I will use the csv module."},
        {"write": "orders.py", "text": REPAIR},
        {"bash": RUN_TESTS},
    ]
    read = [
        {"say": "I will read the change, and try the inputs that an author forgets."},
        {"bash": "tail -n 4 orders.py"},
    ]
    if_repaired = {"if": "grep -q 'import csv' orders.py"}
    if_written = {"if": "test -f test_orders.py"}
    accepted = verdict(
        "accepted", "The export has a header, and a row for each order.", reproduce=[]
    )
    rejected = verdict("rejected", REJECTION_MESSAGE, reproduce=[REPRODUCTION])
    approved = verdict("accepted", "Fields are quoted now.", reproduce=[])
    # The worker continues its conversation, so the usage of `repair` includes that of `write`.
    return [
        turn("accept", ["Check that it does"], read, answer=accepted, cost=0.09, tokens=14_200),
        turn("approve", ["careful maintainer"], read, answer=approved, cost=0.11, tokens=17_900)
        | if_repaired,
        turn("reject", ["careful maintainer"], read, answer=rejected, cost=0.14, tokens=21_300),
        turn("repair", [], repair, summary=SUMMARY, cost=0.62, tokens=96_400) | if_written,
        turn("write", ["as CSV"], write, cost=0.41, tokens=61_800),
    ]


def lint_map(count, command):
    """Returns the steps of a map that checks `count` items with `command`.

    Also returns the fake agent's turn that lists those items.
    """
    modules = [{"path": f"module_{number}.py"} for number in range(1, count + 1)]
    survey = {
        "ask": "survey",
        "prompt": "List modules.",
        "output": {"modules": [{"path": "string"}]},
    }
    check = {"command": "lint", "run": command}
    each = {"each": "audits", "over": "modules", "maxItems": count, "steps": [check]}
    answer = {"output": {"modules": modules}, "signals": {}, "diagnostic": None}
    return [survey, each], {"when": ["List modules."], "answer": answer, "cost": 0.03}
