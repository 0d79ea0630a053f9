"""A page object for the web UI."""

from playwright.sync_api import expect

# A long list renders only the lines near its viewport. This script scrolls such a list from top to
# bottom, and collects each block of lines on the way.
READ_ALL_LINES = """async (list) => {
    const blocks = [];
    const frame = () => new Promise(requestAnimationFrame);
    list.scrollTop = 0;
    for (let top = -1; list.scrollTop > top; list.scrollTop += list.clientHeight) {
        top = list.scrollTop;
        await frame();
        await frame();
        for (const block of list.querySelectorAll("[data-block]")) {
            const lines = [...block.querySelectorAll(".text")];
            blocks[block.dataset.block] = lines.map((line) => line.textContent);
        }
    }
    return blocks.flat();
}"""


class WebUi:
    """Finds the UI's elements by role and accessible name, as a screen reader does."""

    def __init__(self, page):
        self.page = page
        self.dialog = page.get_by_role("dialog")
        self.identity = page.get_by_role("group", name="Signed in")
        self.outcome = page.locator(".outcome")
        self.notices = page.locator(".result > .notice")
        self.replayed = page.locator(".replayed")
        self.reply = self.region("Reply")
        self.details = self.region("Details")

    def enter_key(self, key):
        self.page.get_by_label("API key").fill(key)
        self.page.keyboard.press("Enter")

    def sign_in(self, origin, key):
        self.page.goto(f"{origin}/ui/")
        self.enter_key(key)
        expect(self.button("Sign out")).to_be_visible()

    def open(self, route):
        """Navigates to a route of the UI, such as `runs/ID`."""
        self.page.goto(f"{self.page.url.partition('#')[0]}#/{route}")

    def go_to(self, section):
        """Clicks the link of a section, which may be in the navigation's menu."""
        navigation = self.page.get_by_role("navigation", name="Sections")
        link = navigation.get_by_role("link", name=section, exact=True)
        expect(self.sections().first).to_be_visible()
        if not link.is_visible():
            navigation.get_by_role("button").click()
        link.click()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def link(self, name):
        return self.page.get_by_role("link", name=name, exact=True)

    def region(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def sections(self):
        return self.page.get_by_role("navigation", name="Sections").get_by_role("link")

    def rows(self, table):
        return self.page.get_by_role("table", name=table, exact=True).locator("tbody tr")

    def inbox_entry(self, title):
        return self.region("Inbox").get_by_role("listitem", name=title, exact=True)

    def run_id(self):
        """Returns the id of the run whose page is open."""
        return self.page.url.partition("#/runs/")[2].partition("?")[0]

    def tab_to(self, element):
        """Presses Tab until `element` has the focus, which must take only a few presses."""
        for _ in range(10):
            if element.evaluate("(element) => element === document.activeElement"):
                break
            self.page.keyboard.press("Tab")
        expect(element).to_be_focused()

    def fact(self, name):
        """Returns the value that has this label in the summary of a run."""
        return self.page.locator(f"main > .facts dt:text-is('{name}') + dd")

    def node(self, name):
        return self.region("Graph").locator(f"[data-node='{name}']")

    def expect_nodes(self, **standings):
        """Waits until each named node of the graph shows the given standing."""
        for name, standing in standings.items():
            expect(self.node(name).get_by_role("img").first).to_have_accessible_name(standing)

    def all_lines(self, region):
        return self.region(region).evaluate(READ_ALL_LINES)

    def element_count(self):
        return self.page.locator("*").count()

    def expect_no_sideways_scroll(self):
        overflow = "document.documentElement.scrollWidth - document.documentElement.clientWidth"
        assert self.page.evaluate(overflow) == 0
