"""The page in Chromium, on a real town. Each test also fails on any error in the console."""

import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.support.browser import DESKTOP, PHONE, is_wider_than_the_screen, serious_findings, tab
from tests.support.town import wait_for
from tests.support.web import free_port, reviewable, served

pytestmark = pytest.mark.xdist_group("browser")

MARKUP = "<img src=x onerror=alert(1)>\"'</textarea></pre><marquee>{{7*7}}"
FILE_NAME = "<img src=x onerror=alert(1)>\x1b[31m.py"
TABS = ("", "/change", "/tests", "/conversation", "/history")
SECTIONS = ("/", "/review", "/work", "/add", "/town", "/night")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press_when_settled(page, key):
    """A page ignores the keys that decide something in its first moment."""
    page.wait_for_load_state()
    opened = page.evaluate("performance.now()")
    wait_for(lambda: page.evaluate("performance.now()") > opened + 600)
    page.keyboard.press(key)


def flaws(page, paths, screens):
    found = []
    for path in paths:
        assert page.goto(path).status == 200, path
        if page.locator(".diff").count():
            page.wait_for_selector(".diff .line")
        for screen in screens:
            page.set_viewport_size(screen["viewport"])
            page.emulate_media(color_scheme=screen["color_scheme"])
            found += serious_findings(page)
            found += [f"{path} is too wide"] if is_wider_than_the_screen(page) else []
    return found


def test_the_demo_lives_and_each_of_its_pages_is_accessible(town, browser, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    with (
        served(town, "demo", "--web", env={"TMPDIR": str(scratch)}) as client,
        tab(browser, client) as page,
    ):
        expect(page.get_by_text("of which currency?")).to_be_visible()
        expect(page.get_by_text("Held for review")).to_be_visible()
        paths = [*SECTIONS, *(f"/items/shop-1{name}" for name in TABS), "/agents/deacon"]
        assert flaws(page, paths, (DESKTOP, PHONE)) == []

        page.goto("/")
        button(page, "EUR").click()
        page.goto("/items/shop-2/change")
        expect(page.locator(".line.added", has_text="EUR")).to_be_visible()
    assert not list(scratch.iterdir()) and not town.paths.exists()


def test_empty_pages_say_what_to_do_and_a_login_is_asked_for(town, browser):
    town.run("init")
    with served(town) as client, tab(browser, client, PHONE, tolerated=["401"]) as page:
        assert flaws(page, SECTIONS, [PHONE]) == []
        page.goto("/work")
        expect(page.locator("#empty")).to_contain_text("gtctl rig add")
        town.add_rig("shop")
        expect(page.locator("#empty")).to_contain_text("No work yet")

        page.context.clear_cookies()
        page.goto("/night")
        assert serious_findings(page) == []
        page.get_by_label("The link").fill(client.link)
        button(page, "Log in").click()
        expect(page.locator("#empty")).to_contain_text("Add work")
        assert page.url == f"{client.url}/night"


def test_what_an_agent_wrote_stays_text(town, site, browser):
    (town.marks / "text").write_text(MARKUP)
    (town.marks / "name").write_text(FILE_NAME)
    load = 'text=$(cat $MARKS/text); name=$(cat $MARKS/name); printf "\\033[1m%s\\n" "$text"'
    done = town.sling(
        f'{load}; commit "$name" "$text$name"; gtctl done --summary "$text" # {MARKUP}',
        *("--title", MARKUP),
    )
    town.sling(f'{load}; gtctl ask "$text" --option "$text" --option B', "--title", MARKUP)
    town.run("escalate", MARKUP)
    wait_for(lambda: town.item(done).on_branch, "the integration branch")
    polecat = town.running(town.sling(f"{load}; lurk never"))["address"]

    with tab(browser, site, PHONE) as page:
        for path, place, words in (
            ("/", ".asked", MARKUP),
            ("/", "[name=option] >> nth=0", MARKUP),
            ("/review", "#finished", MARKUP),
            ("/work", "#board", MARKUP),
            (f"/work?q={quote(MARKUP)}", "#board", MARKUP),
            (f"/items/{done}", "h1", MARKUP),
            (f"/items/{done}/change", ".line.added", MARKUP),
            (f"/items/{done}/change", ".line.file", FILE_NAME.partition("\x1b")[0]),
            (f"/items/{done}/tests", "#test-runs", MARKUP),
            (f"/items/{done}/conversation", "#conversation", MARKUP),
            (f"/items/{done}/history", "#moves", "queued"),
            (f"/agents/{polecat}", "#screen", MARKUP),
            ("/night", "#latest", MARKUP),
        ):
            page.goto(path)
            expect(page.locator(place)).to_contain_text(words)
            assert page.locator("main img, marquee, [onerror]").count() == 0, path
            assert "\x1b" not in page.content() and not is_wider_than_the_screen(page), path


def test_a_night_is_reviewed_by_keyboard_alone(town, site, browser):
    lines = "printf 'one\\ntwo\\n'"
    sent_back = reviewable(town, f'once first && commit a "$({lines})" || lurk never')
    landed, dropped = reviewable(town, "commit b"), reviewable(town, "commit c")

    def is_at(item):
        page.wait_for_url(f"**/items/{item}/change")

    with tab(browser, site) as page:
        page.keyboard.press("2")
        page.wait_for_url("**/review")
        for key, item in (("j", sent_back), ("j", landed), ("k", sent_back)):
            page.keyboard.press(key)
            is_at(item)
        page.wait_for_selector(".line.added")
        page.keyboard.press("c")
        for place, comment in (("this file", ""), ("line 1", "Say 1"), ("line 2", "Say 2")):
            page.keyboard.press("ArrowDown")
            expect(page.locator("button:focus")).to_have_accessible_name(re.compile(place))
            if comment:
                page.keyboard.press("Enter")
                page.keyboard.type(comment)
                page.keyboard.press("Escape")
        page.reload()
        expect(button(page, "Send back with 2 comments")).to_be_visible()
        press_when_settled(page, "l")
        expect(page.get_by_role("dialog")).to_contain_text("feedback that is not sent")
        page.keyboard.press("Escape")
        page.locator(".comment textarea").first.press("Control+Enter")
        expect(page.get_by_label("Feedback for the agent")).to_be_focused()
        page.keyboard.press("Escape")
        page.keyboard.press("b")
        page.keyboard.type("Use digits")
        page.keyboard.press("Control+Enter")
        is_at(landed)
        assert town.item(sent_back).feedback == (
            "Use digits\n\na, line 1:\n> one\nSay 1\n\na, line 2:\n> two\nSay 2"
        )

        press_when_settled(page, "l")
        is_at(dropped)
        press_when_settled(page, "d")
        expect(page.get_by_role("dialog")).to_contain_text(f"Drop {dropped}?")
        page.keyboard.press("Enter")
        expect(page.locator("#toast")).to_contain_text(f"Dropped {dropped}")
        assert page.url.endswith("/review")
    source = town.folder / "sources/shop"
    wait_for(lambda: town.git(source, "ls-tree", "--name-only", "main").split() == ["README", "b"])


def test_a_double_click_acts_once_and_a_stale_page_keeps_what_it_showed(town, site, browser):
    with tab(browser, site, PHONE, tolerated=["409"]) as page:
        page.goto("/add")
        page.get_by_label("What is to be done").fill("once 1 && commit seen || commit unseen; exit")
        button(page, "Sling it").dblclick()
        page.wait_for_url("**/items/shop-1")
        page.get_by_role("link", name="Review the change").click()
        expect(page.locator(".line.added")).to_have_text(re.compile("seen"))
        assert town.item("shop-2") is None

        town.run("work", "reopen", "shop-1", "# More")
        expect(page.get_by_role("alert")).to_contain_text("has changed since you opened it")
        wait_for(lambda: town.item("shop-1").on_branch, "the next round")
        # Whatever the style sheet hides, the form still names the commit that was shown.
        page.locator("[data-do=land]").evaluate("form => form.requestSubmit()")
        expect(page.locator("#toast.bad")).to_contain_text("shop-1")
        assert "unseen" not in page.locator(".diff").inner_text()
    assert town.git(town.folder / "sources/shop", "rev-list", "--count", "main") == "1"


def test_typing_survives_updates_and_a_lost_connection(town, browser):
    town.up("shop").sling('once asked && exec gtctl ask Which; mark answer "$GT_ANSWER"')
    web = ("web", "--listen", free_port())
    first = served(town, *web)
    with tab(browser, first.__enter__(), PHONE, tolerated=["net::ERR"]) as page:
        try:
            answer = page.get_by_placeholder("Your answer")
            answer.press_sequentially("The blue")
            town.run("escalate", "Staging is down")
            expect(page.get_by_text("Staging is down")).to_be_visible()
            page.keyboard.type(" one")
        finally:
            first.__exit__(None, None, None)
        expect(page.locator("#offline")).to_be_visible()
        button(page, "Answer").click()
        expect(page.locator("#toast")).to_contain_text("Your text is kept")

        town.run("escalate", "So is the mill")
        page.evaluate("main.dataset.version = 'an older one'; window.isOld = true")
        with served(town, *web):
            expect(page.get_by_text("So is the mill")).to_be_visible()
            assert not page.evaluate("window.isOld")
            expect(page.locator("#offline")).to_be_hidden()
            button(page, "Answer").click()
            assert wait_for(lambda: town.marked("answer")) == ["The blue one"]


def test_a_press_waits_for_a_slow_script_and_loses_nothing_without_one(town, site, browser):
    def slow_network(route):
        page.wait_for_timeout(500)
        route.continue_()

    town.run("rig", "park", "shop")
    with tab(browser, site, tolerated=["net::ERR"]) as page:
        page.route("**/main.js", lambda route: route.abort(), times=1)
        page.goto("/add")
        page.get_by_label("What is to be done").fill("Tax")
        button(page, "Sling it").click()
        assert page.url == f"{site.url}/add"
        expect(page.get_by_label("What is to be done")).to_have_value("Tax")

        page.route("**/forms.js", slow_network, times=1)
        page.goto("/add", wait_until="commit")
        page.get_by_label("What is to be done").fill("Cart")
        button(page, "Sling it").click()
        expect(page.locator("h1")).to_have_text("Cart")


def test_an_agent_is_watched_nudged_stopped_and_started(town, site, browser):
    task = 'seq 99; echo ready; while read -r line; do echo "heard $line"; done'
    polecat = town.running(town.sling(task))
    with tab(browser, site, PHONE) as page:
        page.goto(f"/items/{polecat['hook']}/conversation")
        town.run("nudge", polecat["address"], "Mind the gap")
        expect(page.locator("#conversation")).to_contain_text(re.compile("heard .*Mind the gap"))
        page.goto("/town")
        page.get_by_role("link", name=polecat["address"].replace("/polecats", "")).click()
        expect(page.locator("#screen")).to_contain_text("ready")
        assert page.locator("#screen").evaluate("screen => screen.scrollTop") > 0
        page.get_by_label("A nudge").fill("Mind the tax")
        button(page, "Nudge").click()
        expect(page.locator("#screen")).to_contain_text(re.compile("heard .*Mind the tax"))

        button(page, "Stop").click()
        page.get_by_role("dialog").get_by_role("button", name="Stop").click()
        expect(page.locator("#why")).to_contain_text("stopped")
        button(page, "Start").click()
        town.running(polecat["address"], other_than=polecat)
        expect(page.locator("#screen")).not_to_contain_text("heard")


def test_a_file_is_imported_and_the_board_is_searched_and_reordered(town, site, browser):
    town.run("rig", "park", "shop")
    (tasks := town.folder / "TODO.md").write_bytes(b"\xef\xbb\xbf- [ ] Cart\r\n- [ ] Tax\r\n")
    with tab(browser, site) as page:
        page.keyboard.press("n")
        page.get_by_label("Or files").set_input_files(tasks)
        button(page, "Preview").click()
        expect(page.locator("#preview")).to_contain_text("2 items would be added")
        button(page, "Import").click()
        titles = page.locator("#column-waiting .title")
        expect(titles).to_have_text(["Cart", "Tax"])
        button(page, "Start shop-2 sooner").click()
        expect(titles).to_have_text(["Tax", "Cart"])
        page.keyboard.press("/")
        page.keyboard.type("car")
        expect(titles).to_have_text(["Cart"])

        titles.click()
        page.get_by_text("Edit", exact=True).click()
        page.get_by_label("Title").fill("Basket")
        town.run("work", "edit", "shop-1", "--priority", 0)
        button(page, "Save").click()
        expect(page.locator("h1")).to_have_text("Basket")
        assert town.item("shop-1").priority == 0


def test_a_long_diff_comes_in_parts(town, site, browser):
    town.configure(rigs={"shop": {"verify": ["true"]}})
    item = reviewable(town, """commit long.py "$(seq -f 'print(%g)' 20000)" """)
    with tab(browser, site) as page:
        page.goto(f"/items/{item}/change")
        expect(page.locator("#line-2 .number")).to_have_text("1")
        page.keyboard.press("End")
        expect(page.locator("#line-20001 code")).to_have_text("print(20000)")
        assert page.locator(".line").count() < 10_000
