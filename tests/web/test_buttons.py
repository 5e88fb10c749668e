"""What the buttons do to a real town. The browser's part is in test_in_a_browser.py."""

import re
import socket
from datetime import date
from html import unescape

from gtd.api import landing_requests
from tests.runtimes.drivers import DRIVERS
from tests.support.town import wait_for
from tests.support.web import reviewable, served, shown


def press(site, button, path="/"):
    """As the page has it, once it is there. It must then go away."""

    def form():
        return re.search(rf'data-do="{button}".*?</form>', site.get(path).text, re.DOTALL)

    fields = re.findall(r'name="(\w+)" value="(.*?)"', wait_for(form, button)[0])
    reply = site.press(button, [(name, unescape(text)) for name, text in fields])
    assert reply.status == 200, reply.text
    wait_for(lambda: not form(), f"{button} to go away")


def in_base(town):
    return town.git(town.folder / "sources/shop", "ls-tree", "--name-only", "main").split()


def last_request(town):
    wait_for(lambda: not landing_requests.recent(town.paths)[-1].is_pending, "the landing")
    return landing_requests.recent(town.paths)[-1]


def test_work_is_landed_reverted_and_dropped(town, site):
    kept, dropped = reviewable(town, "commit kept"), reviewable(town, "commit dropped")
    assert "kept" in site.get(f"/items/{kept}/tests").text

    site.does("drop", item=shown(town, dropped))
    site.does("land", item=shown(town, kept))
    assert last_request(town).state == "done" and in_base(town) == ["README", "kept"]
    site.does("revert", item=shown(town, kept))
    assert last_request(town).state == "done" and in_base(town) == ["README"]
    assert town.commits(dropped)[0] == "Add dropped"


def test_a_stale_page_lands_nothing(town, site):
    item = reviewable(town, "once first && commit seen || commit unseen")
    stale = shown(town, item)
    site.does("send-back", item=stale, text="# More")
    wait_for(lambda: town.item(item).round > 1 and town.item(item).on_branch, "the next round")
    fresh = shown(town, item)
    with_old_commit = " ".join([fresh.split()[0], *stale.split()[1:]])

    for button in ("land", "approve", "drop", "send-back"):
        assert site.is_refused(button, item=stale, text="# Again")
    for button in ("land", "approve"):
        assert site.is_refused(button, item=with_old_commit)
        assert site.is_refused(button, item=f"2  {item}")
    assert in_base(town) == ["README"] and shown(town, item) == fresh


def test_a_landing_that_fails_its_tests_says_so_until_it_is_dismissed(town, site):
    item = reviewable(town, "commit a")
    verify = "until [ -e $MARKS/go ]; do sleep 0.1; done; test ! -e a -o ! -e mine"
    town.configure(rigs={"shop": {"verify": ["sh", "-c", verify]}})
    town.run("refinery", "pause", "shop")
    source = town.folder / "sources/shop"
    (source / "mine").touch()
    town.git(source, "add", "mine"), town.git(source, "commit", "-qm", "Mine")

    site.does("land", item=shown(town, item))
    assert "Nothing waits for your review" in site.get("/review").text
    town.allow("go")
    request = last_request(town)
    assert request.state == "failed" and town.item(item).round > 1
    assert "Not landed:" in site.get("/work").text and "a" not in in_base(town)
    site.does("dismiss", request=request.id)
    assert "Not landed:" not in site.get("/work").text


def test_a_held_change_is_approved(town, site):
    town.configure(rigs={"shop": {"land": "base", "protected": ["deploy"]}})
    item = town.sling("commit deploy; gtctl done")
    wait_for(lambda: "Held for review" in site.get("/").text, "the hold")
    assert "protected deploy" in site.get(f"/items/{item}/change").text
    site.does("approve", item=shown(town, item))
    wait_for(lambda: "deploy" in in_base(town), "the landing")


def test_a_list_is_imported_edited_reordered_and_cancelled(town, site):
    town.run("rig", "park", "shop")
    tasks = {"rig": "shop", "text": "- [ ] Cart\r\n- [ ] Tax (after: Cart)\r\n- [ ] Post\r\n"}
    assert len(site.does("import-tasks", how="preview", **tasks)["preview"]) == 3
    assert town.json("work", "list") == []
    site.does("import-tasks", **tasks)

    def on_the_board(query=""):
        return re.findall(r'id="item-(\S+)"', site.get(f"/work?phase=waiting&{query}").text)

    site.does("move", item=shown(town, "shop-3"), before="shop-1")
    assert on_the_board() == ["shop-3", "shop-1", "shop-2"]
    site.does("edit", item=shown(town, "shop-2"), title="Duty", after="", priority="0", budget="$5")
    edited = town.item("shop-2")
    assert (edited.title, edited.text, edited.after, edited.budget) == ("Duty", "Tax", (), 5)
    assert on_the_board()[0] == "shop-2" and on_the_board("q=DUTY") == ["shop-2"]
    site.does("edit", item=shown(town, "shop-1"), start=f"{date.today().year + 1}-06-01 9pm")
    assert '-06-01 21:00"' in site.get("/items/shop-1").text
    press(site, "close-gate", "/items/shop-1")
    site.does("add", rig="shop", text="Gifts", how="keep", start="now")
    press(site, "sling", "/items/shop-4")
    assert town.item("shop-4").released
    site.does("cancel", item=shown(town, "shop-3"))
    assert town.item("shop-3").outcome == "cancelled" and "shop-3" not in on_the_board()


def test_each_need_has_a_button_that_ends_it(town, site):
    town.configure(rigs={"shop": {"setup": ["sh", "-c", "test -e $MARKS/mended"]}})
    item = town.sling("commit a; gtctl done")
    town.waits(item, "set aside")
    town.allow("mended")
    press(site, "retry")
    assert town.closed(item).outcome == "done"

    gated = town.json("work", "add", "shop", "gtctl done", "--after", item)["id"]
    town.run("gate", "add", "--human", "--blocks", gated)
    town.run("sling", "shop", "--item", gated)
    town.run("deacon", "patrol")
    press(site, "close-gate")
    town.closed(gated)

    town.run("escalate", "Staging is down")
    assert site.is_refused("acknowledge") and site.is_refused("answer", text="Yes")
    press(site, "acknowledge")
    town.context().events.emit("host_refused", "shop/polecats/ada", "", host="example.com")
    press(site, "allow-host")
    assert "example.com" in town.context().settings.rig("shop").sandbox.hosts

    tried = town.sling("commit b; gtctl done", "--attempts", 2)
    town.waits(tried, "work pick")
    press(site, "pick")
    assert town.closed(tried).picked
    town.run("down")
    press(site, "up")


def test_after_a_login_the_agents_go_on(town):
    with DRIVERS["acp"](town) as agent:
        agent.act("logout", "commit cart", "done")
        town.add_rig("shop", "--trust")
        item = town.up().sling("Write the cart")
        with served(town) as site:
            press(site, "logged-in")
        assert town.closed(item).outcome == "done"


def test_an_item_that_keeps_crashing_is_stuck_and_notices_that_fail_are_shown(town, site):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"json://127.0.0.1:{deaf.getsockname()[1]}"
        town.configure(restart={"breaker": 2}, notify={"urls": [url]})
        item = town.sling("exit 3")
        wait_for(lambda: f'id="item-{item}"' in site.get("/work?phase=stuck").text, "the card")
        wait_for(lambda: "Notices do not arrive" in site.get("/town").text, "the warning")


def test_with_broken_settings_the_page_still_shows_and_stops_an_agent(town, site):
    polecat = town.running(town.sling("lurk never"))["address"]
    town.paths.config.write_text("[limits\n")
    assert site.get("/town").status == 200
    assert "has left shop-0" in site.is_refused("stop", agent=polecat, hook="shop-0")
    assert "has left shop-0" in site.is_refused("nudge", agent=polecat, hook="shop-0", text="Hi")
    site.does("stop", agent=polecat, hook="shop-1")
    town.in_state(polecat, "stopped")
    town.run("down")
    assert site.get("/town").status == 200
    assert "gtd.toml" in site.is_refused("add", rig="shop", text="Cart")
