"""The Refinery's patrol on real repositories: targets, history, and whose fault a failure is."""

import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

from gtd.api import landing
from gtd.api.work import drop_from_queue
from gtd.base.errors import GtdError, RefusedError, UsageError
from gtd.git import changes, targets
from gtd.git.command import Git
from gtd.landing import branch, trials
from gtd.landing.lander import Lander
from gtd.work import items, queue
from tests.support.landing import Yard
from tests.support.rig import LFS, script
from tests.support.tools import require

pytestmark = pytest.mark.slow


def remote(bench, files=None):
    """A bare repository, as on a server, and the checkout of a colleague."""
    checkout, bare = bench.town.repository(files=files), bench.town.folder / "server.git"
    bench.git(checkout, "clone", "-q", "--bare", ".", bare)
    bench.git(checkout, "remote", "add", "origin", bare)
    return bare, checkout


def test_work_that_comes_back_unchanged_is_tested_again(bench):
    yard = Yard(bench, land="base", verify=["sh", "-c", "test ! -e a -o -e $MARKS/better-luck"])
    item = yard.finish(a="1")
    yard.refine()
    assert yard.item(item).sent_back == 1

    bench.town.allow("better-luck")
    yard.enqueue(item)
    yard.refine()
    assert yard.item(item).is_in_base


def test_the_branch_follows_the_base_and_shrinks_as_it_is_taken(bench):
    yard = Yard(bench, land="branch")
    a, b = yard.finish(a="1"), yard.finish(b="1")
    assert yard.refine() == [] and yard.trials() == 1
    assert (yard.files(), yard.files("gtd-landed")) == (["README"], ["README", "a", "b"])
    assert yard.item(b).landed == yard.git(yard.source, "rev-parse", "gtd-landed")

    bench.commit(yard.source, mine="1")
    c = yard.finish(c="1")
    assert yard.files(f"gtd/{c}", bench.repo) == ["README", "a", "b", "c", "mine"]
    yard.refine()
    assert yard.git(yard.source, "rev-list", "--count", "main..gtd-landed") == "3"
    assert yard.git(yard.source, "rev-list", "--count", "gtd-landed..main") == "0"

    yard.git(yard.source, "merge", "-q", "--squash", "gtd-landed~")
    yard.git(yard.source, "commit", "-qm", "Two of them")
    yard.refine()
    assert [yard.item(item).is_in_base for item in (a, b, c)] == [True, True, False]
    assert yard.git(yard.source, "diff", "--name-only", "main", "gtd-landed") == "c"
    before, tested = yard.git(yard.source, "rev-parse", "gtd-landed"), yard.trials()
    assert yard.take() == {c: "landed"} and yard.trials() == tested
    assert yard.git(yard.source, "rev-parse", "main") == before and (yard.source / "c").exists()
    assert yard.refine() == [] and yard.context().store.queue() == []


@pytest.mark.parametrize("style", ["squash", "merge", "rebase"])
def test_no_line_of_a_rejected_item_gets_in_by_work_that_started_from_it(bench, style):
    yard = Yard(bench, files={"NEWS": "0\n"}, land="branch", land_style=style, union=["NEWS"])
    rejected = yard.finish(secret="rejected", NEWS="0\nrejected\n")
    yard.refine()
    later = yard.finish(later="1", NEWS="0\nrejected\nlater\n")
    follower = yard.finish(follower="1", after=[rejected])
    yard.refine()
    assert landing.reject(yard.context(), rejected, "No", dry_run=False).redone == [follower]
    assert yard.item(follower).phase == "waiting" and yard.item(follower).after == ()
    assert "do not merge it yet" in landing.warning_after_rejection(yard.context(), rejected)
    yard.refine()
    assert not landing.warning_after_rejection(yard.context(), rejected)
    assert yard.files("gtd-landed") == ["NEWS", "later"]
    assert yard.git(yard.source, "show", "gtd-landed:NEWS") == "0\nlater"
    assert yard.take() == {later: "landed"}
    assert yard.git(yard.source, "log", "--format=%h", "-Srejected", "main", "gtd-landed") == ""


@pytest.mark.parametrize(
    ("style", "log"),
    [
        ("squash", ["feat: first"]),
        ("rebase", ["fix: second", "feat: first"]),
        ("merge", ["feat: first", "fix: second", "feat: first"]),
    ],
)
def test_history_has_the_users_identity_hooks_signature_and_a_trailer(bench, style, log):
    require("ssh-keygen")
    checkout, key = bench.town.repository(), bench.town.home / "key"
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", key], check=True)
    script(checkout / ".git/hooks/commit-msg", 'head -1 "$1" | grep -Eq "^(feat|fix): "')
    signing = {"gpg.format": "ssh", "user.signingKey": key, "commit.gpgSign": "true"}
    for setting in (signing | {"user.email": "work@example.com"}).items():
        bench.git(checkout, "config", *setting)
    yard = Yard(bench, checkout, land="base", land_style=style)
    tree = bench.prepare(item := yard.context().store.add_item("shop", "Add a cart").id)
    for name, subject in (("a", "feat: first"), ("b", "fix: second")):
        (tree / name).touch()
        bench.git(tree, "add", name)
        bench.git(tree, "commit", "-qm", subject)
    yard.enqueue(item)
    assert yard.refine() == []

    assert bench.git(checkout, "log", "--topo-order", "--format=%s").split("\n") == [*log, "Begin"]
    tip = bench.git(checkout, "cat-file", "commit", "main")
    assert "SSH SIGNATURE" in tip and tip.count("work@example.com") == 2
    assert tip.endswith(f"Gtd-Item: {item}") and yard.files() == ["README", "a", "b"]


def test_the_users_uncommitted_work_is_never_touched(bench):
    yard = Yard(bench, files={"README": "1\n", "notes": "1\n"}, land="base")
    for key, value in (("merge.autoStash", "true"), ("receive.denyCurrentBranch", "updateInstead")):
        yard.git(yard.source, "config", key, value)
    (yard.source / "notes").write_text("mine\n")
    yard.finish(a="1")
    assert yard.refine() == [] and (yard.source / "a").exists()
    assert yard.git(yard.source, "status", "--porcelain") == "M notes"

    overlapping, ignored = yard.finish(notes="the agent's\n"), yard.finish(env="the agent's")
    (yard.source / ".git/info/exclude").write_text("env\n")
    (yard.source / "env").write_text("mine")
    assert "would be overwritten" in yard.refine()[0]
    assert (yard.source / "notes").read_text() == "mine\n" and not yard.item(overlapping).landed
    yard.git(yard.source, "checkout", "notes")
    assert yard.refine() and (yard.source / "env").read_text() == "mine"

    yard.git(yard.source, "checkout", "-qb", "elsewhere")
    assert yard.refine() == [] and yard.item(ignored).is_in_base
    assert yard.files("elsewhere") == ["README", "a", "notes"] and "env" in yard.files()


def test_a_conflict_costs_tokens_only_if_nothing_else_resolves_it(bench):
    files = {"README": "0\n", "NEWS": "0\n", "lock": "0\n", "seen": "0\n"}
    checkout = bench.town.repository(files=files | {".gitattributes": "lock merge=sorted\n"})
    bench.git(checkout, "config", "merge.sorted.driver", "sort -u -o %A %A %B")
    bench.git(checkout, "config", "rerere.enabled", "true")
    for side in ("1", "2"):
        bench.git(checkout, "checkout", "-qb", side, "main")
        bench.commit(checkout, seen=f"{side}\n")
    subprocess.run(["git", "merge", "1"], cwd=checkout, capture_output=True)
    bench.commit(checkout, seen="3\n")
    bench.git(checkout, "checkout", "-q", "main")
    yard = Yard(bench, checkout, land="base", union=["NEWS"])
    yard.finish(README="1\n", NEWS="0\n1\n", lock="1\n", seen="1\n")
    free = yard.finish(NEWS="0\n2\n", lock="2\n", seen="2\n")
    costly, innocent = yard.finish(README="new\n"), yard.finish(other="1")
    yard.refine()

    assert yard.item(free).is_in_base and yard.item(innocent).is_in_base
    merged = [(checkout / name).read_text() for name in ("NEWS", "lock", "seen")]
    assert merged == ["0\n1\n2\n", "1\n2\n", "3\n"]
    back = yard.item(costly)
    assert (back.phase, back.outdated) == ("waiting", True) and "in README" in back.feedback


def test_an_item_goes_back_with_the_output_and_waits_after_its_last_round(bench):
    verify = ["sh", "-c", "! ls bad 2>/dev/null"]
    yard = Yard(bench, land="base", land_rounds=1, verify=verify)
    bad = yard.finish(bad="1")
    follower, good = yard.finish(next="1", after=[bad]), yard.finish(good="1")
    yard.refine()
    assert yard.files() == ["README", "good"] and yard.item(good).is_in_base
    assert "exited with status 1.\n\nbad" in yard.item(bad).feedback
    assert yard.item(follower).phase == "waiting"
    yard.enqueue(bad)
    yard.refine()
    assert "sent back 1 time, and still" in yard.item(bad).blocked_reason
    assert items.retry(yard.context(), yard.item(bad)).sent_back == 0


def test_a_mend_for_the_base_lands_although_the_branch_has_other_work(bench):
    yard = Yard(bench, land="branch")
    yard.finish(a="1")
    yard.refine()
    bench.commit(yard.source, bad="1")
    yard.finish(bad=None, mend="1")
    assert yard.refine() == [] and yard.files("gtd-landed") == ["README", "a", "mend"]


def test_a_base_that_fails_by_itself_blames_nobody_and_takes_what_mends_it(bench):
    yard = Yard(bench, files={"bad": "1"}, land="base")
    innocent = yard.finish(a="1")
    assert "the tests fail without any item's change" in yard.refine()[0]
    assert yard.item(innocent).phase == "queued"
    yard.finish(bad=None, mend="1")
    assert yard.refine() == [] and yard.files() == ["a", "mend"]


@pytest.mark.parametrize("broken", ["setup", "verify"])
def test_tests_that_never_started_blame_nobody(bench, broken):
    tool = bench.town.folder / "tool"
    yard = Yard(bench, land="base", **{broken: [str(tool)]})
    script(tool, "true")
    item = yard.finish(a="1")
    tool.unlink()
    assert "the tests cannot be run" in yard.refine()[0] and yard.item(item).phase == "queued"
    script(tool, "true")
    landing.set_paused(yard.context(), bench.rig(), False)
    assert yard.refine() == [] and yard.item(item).is_in_base


def test_a_flaky_test_is_named_and_sends_nothing_back(bench):
    yard = Yard(bench, land="base", verify=["sh", "-c", "! mkdir $MARKS/once"])
    item = yard.finish(a="1")
    yard.refine()
    assert (yard.item(item).is_in_base, yard.item(item).round) == (True, 1)
    assert len(yard.town.events("flaky_test", item=item)) == 1


def test_protected_paths_and_deleted_tests_wait_for_a_person(bench):
    files = {".github/ci": "1", "test_a.py": "a\n" * 9, "test_b.py": "b\n" * 9}
    yard = Yard(bench, files=files, land="base", protected=[".github"])
    protected, deleting = (
        yard.finish(**{".github/ci": "2"}),
        yard.finish(**{"test_a.py": None}, a="1"),
    )
    renaming = yard.finish(**{"test_b.py": None, "test_c.py": files["test_b.py"]})
    follower = yard.finish(b="1", after=[protected])
    yard.refine()
    assert yard.item(renaming).is_in_base and yard.item(follower).phase == "queued"
    assert yard.item(protected).held_for == "it changes the protected .github/ci"
    assert yard.item(deleting).held_for == "it deletes tests: test_a.py"
    assert yard.take() == dict.fromkeys([protected, deleting, follower], "left")
    with pytest.raises(UsageError, match=f"built on {protected}"):
        yard.take(follower)
    landing.approve(yard.context(), [protected])
    yard.refine()
    assert yard.item(follower).is_in_base and not yard.item(deleting).landed
    assert yard.take(deleting) == {deleting: "landed"}


def test_a_persons_commits_on_the_branch_stay_and_what_they_take_off_stays_off(bench):
    bare, checkout = remote(bench)
    yard = Yard(bench, bare, land="branch")
    a, b = yard.finish(a="1"), yard.finish(b="1")
    yard.refine()
    yard.git(checkout, "fetch", "-q", "origin")
    yard.git(checkout, "checkout", "-qb", "mine", "origin/gtd-landed~")
    bench.commit(checkout, mine="1")
    yard.git(checkout, "push", "-qf", "origin", "mine:gtd-landed")
    yard.git(checkout, "checkout", "-q", "main")
    bench.commit(checkout, README="newer")
    yard.git(checkout, "push", "-q", "origin", "main")
    yard.refine()
    yard.finish(c="1", README="newest")
    assert yard.refine() == [] and yard.item(b).was_dropped
    assert yard.files("gtd-landed") == ["README", "a", "c", "mine"]
    landing.reject(yard.context(), a, "", dry_run=False)
    assert "would lose commits of yours" in yard.refine()[0] and "mine" in yard.files("gtd-landed")
    yard.git(bare, "branch", "-D", "gtd-landed")
    assert yard.refine() == [] and yard.files("gtd-landed") == ["README", "c"]


@pytest.mark.parametrize("where", ["server", "checkout"])
@pytest.mark.parametrize("deed", ["commits", "rewinds"])
def test_a_person_who_moves_the_base_at_the_same_moment_wins(bench, monkeypatch, where, deed):
    bare, checkout = remote(bench)
    bench.commit(checkout, regretted="1")
    bench.git(checkout, "push", "-q", "origin", "main")
    yard = Yard(bench, bare if where == "server" else checkout, land="base", land_style="merge")
    item, real = yard.finish(a="1"), targets.move

    def move_after_person(*arguments):
        monkeypatch.setattr(targets, "move", real)
        if deed == "commits":
            bench.commit(checkout, theirs="1")
        else:
            bench.git(checkout, "reset", "-q", "--hard", "HEAD~")
        bench.git(checkout, "push", "-qf", "origin", "main")
        real(*arguments)

    monkeypatch.setattr(targets, "move", move_after_person)
    assert yard.refine() == [] and yard.item(item).is_in_base
    theirs = ["regretted", "theirs"] if deed == "commits" else []
    assert yard.files() == ["README", "a", *theirs] and yard.trials() == 2
    assert bool(yard.git(yard.source, "log", "main", "--", "regretted")) == bool(theirs)


def test_a_push_that_does_nothing_lands_nothing(bench):
    bare, _ = remote(bench)
    yard = Yard(bench, bare, land="base")
    item = yard.finish(a="1")
    script(bare / "hooks/pre-receive", "echo 'main is protected'; exit 1")
    assert "main is protected" in yard.refine()[0] and yard.item(item).phase == "queued"
    (bare / "hooks/pre-receive").unlink()
    script(bare / "hooks/post-receive", 'read old new ref; git update-ref "$ref" "$old"')
    yard.refine()
    assert "is not there" in yard.item(item).blocked_reason and not yard.town.events("landed")
    assert yard.files(f"gtd/{item}", bench.repo) == ["README", "a"]


def test_a_change_that_the_target_has_already_is_not_called_landed(bench):
    yard = Yard(bench, land="branch")
    yard.finish(a="1")
    twin = yard.finish(a="1")
    yard.refine()
    assert (yard.item(twin).outcome, yard.item(twin).landed) == ("no-commit", "")


def test_work_lands_in_the_rigs_source_and_never_in_what_that_was_forked_from(bench):
    upstream, fork = remote(bench)
    bench.git(fork, "branch", "release")
    yard = Yard(bench, fork, base="release", land="base")
    yard.finish(a="1")
    yard.refine()
    assert yard.files("release") == ["README", "a"]
    assert yard.files() == yard.files(repo=upstream) == ["README"]


def test_a_stale_branch_undoes_nothing_that_has_landed_since(bench):
    yard = Yard(bench, land="base")
    yard.finish(a="1")
    bench.commit(yard.source, README="newer", b="1")
    yard.refine()
    assert yard.files() == ["README", "a", "b"] and (yard.source / "README").read_text() == "newer"


def test_only_the_queued_commit_lands_and_only_if_its_item_still_stands(bench, monkeypatch):
    yard = Yard(bench, land="base")
    dropped, moved_on = yard.finish(a="1"), yard.finish(b="1")
    bench.commit(yard.town.root / "shop/work" / moved_on, unchecked="1")

    def commit_after_drop(*arguments, real=Lander.commit):
        monkeypatch.undo()
        queue.drop(yard.context(), dropped, dry_run=False)
        return real(*arguments)

    monkeypatch.setattr(Lander, "commit", commit_after_drop)
    yard.refine()
    assert yard.files() == ["README", "b"]
    assert all(bench.git(bench.repo, "branch", "-l", f"gtd/{i}") for i in (dropped, moved_on))


def test_the_operator_lands_and_reverts_where_landing_is_off(bench):
    needy = ["sh", "-c", 'test "$DB" = for-tests && test ! -e needs-a -o -e a']
    yard = Yard(bench, verify=needy, roles={"polecat": {"env": {"DB": "for-tests"}}})
    a, b = yard.finish(a="1", text="Add an a"), yard.finish(b="1")
    needs = yard.finish(**{"needs-a": "1"}, after=[a])
    assert yard.take(a, needs) == {a: "landed", needs: "landed"} and not yard.item(b).landed
    with pytest.raises(GtdError, match="stays, since without it"):
        landing.revert(yard.context(), a, print, dry_run=False)
    for item in (needs, a):
        landing.revert(yard.context(), item, print, dry_run=False)
    assert yard.files() == ["README"] and yard.item(a).was_dropped
    assert yard.git(yard.source, "log", "-1", "--format=%s") == 'Revert "Add an a"'


def test_lfs_content_arrives_with_its_commit(bench):
    bench.use_lfs()
    yard = Yard(bench, files=LFS, land="base")
    yard.finish(**{"a.bin": "large"})
    assert yard.refine() == [] and (yard.source / "a.bin").read_text() == "large"


def test_an_agent_that_catches_up_with_the_base_owns_nobody_elses_work(bench):
    yard = Yard(bench, land="branch")
    rejected = yard.finish(secret="1")
    yard.refine()
    rebasing, merging = yard.begin(a="1"), yard.begin(b="1")
    bench.commit(yard.source, mine="1")
    yard.git(bench.repo, "fetch", "-q", "origin")
    yard.git(yard.worktree(rebasing), "rebase", "-q", "origin/main")
    yard.git(yard.worktree(merging), "merge", "-q", "--no-edit", "origin/main")
    landing.reject(yard.context(), rejected, "", dry_run=False)
    forged = f"Add \x1b[2J\n\nGtd-Item: {merging}"
    yard.git(yard.worktree(rebasing), "commit", "-q", "--amend", "-m", forged)
    yard.take(yard.enqueue(rebasing), yard.enqueue(merging))
    assert yard.files() == ["README", "a", "b", "mine"]
    message = yard.git(yard.source, "log", "-1", "--format=%B", "main~")
    assert message.strip() == f"Add \\x1b[2J\n\nGtd-Item: {rebasing}"
    landing.revert(yard.context(), merging, print, dry_run=False)
    assert yard.files() == ["README", "a", "mine"]


def test_a_landing_that_was_cut_short_does_not_pass_for_a_later_round(bench, monkeypatch):
    yard = Yard(bench, verify=[])
    item = yard.finish(a="1")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Lander, "_settle", Mock(side_effect=KeyboardInterrupt))
        yard.take()
    items.reopen(yard.context(), yard.item(item), "More")
    bench.commit(yard.worktree(item), b="1")
    yard.enqueue(item)
    assert yard.take() == {item: "landed"} and yard.files() == ["README", "a", "b"]


@pytest.mark.skipif(sys.platform == "darwin", reason="its file names have to be UTF-8")
def test_odd_names_and_output_stop_nothing_and_control_no_terminal(bench, capfd):
    name = os.fsdecode(b"test_caf\xe9\x1b[2J.py")
    yard = Yard(bench, files={name: "0"}, land="base", verify=["ls"])
    conflicting, deleting = yard.finish(**{name: "1"}), yard.finish(**{name: None}, a="1")
    bench.commit(yard.source, **{name: "2"})
    good = yard.finish(b="1")
    assert yard.refine() == [] and yard.item(good).is_in_base
    said = yard.item(conflicting).feedback + yard.item(deleting).held_for + capfd.readouterr().err
    assert said.count("test_caf") == 3 and "\x1b" not in said


def test_a_tester_that_may_not_start_is_not_asked_for_again_at_once(bench, monkeypatch):
    yard = Yard(bench, land="base")
    item = yard.finish(a="1")
    monkeypatch.setattr("gtd.landing.trials.run", Mock(side_effect=RefusedError("stopped")))
    assert yard.refine() == [] and yard.item(item).phase == "queued"


def test_work_is_not_sent_back_because_the_operator_lands_what_is_beneath_it(bench, monkeypatch):
    yard = Yard(bench, land="branch")
    beneath = yard.finish(a="1")
    yard.refine()
    above = yard.finish(a="2")
    yard.refine()
    assert yard.take(above) == {above: "left"} and yard.item(above).on_branch

    def look_after_landing(*arguments, real=branch.look):
        monkeypatch.setattr(branch, "look", real)
        yard.take(beneath)
        return real(*arguments)

    monkeypatch.setattr(branch, "look", look_after_landing)
    assert yard.refine() == [] and yard.item(above).on_branch


def test_what_the_operator_has_merged_and_changed_is_not_sent_back(bench):
    yard = Yard(bench)
    item = yard.finish(README="1")
    yard.git(yard.source, "merge", "-q", bench.take(item))
    bench.commit(yard.source, README="2")
    away = yard.source.rename(yard.source.with_name("away"))
    with pytest.raises(GtdError, match="cannot be read, so nothing is changed"):
        yard.take(item)
    away.rename(yard.source)
    assert yard.take(item) == {item: "landed"} and yard.item(item).is_in_base


def test_a_rejection_starts_no_item_that_nobody_has_slung(bench):
    yard = Yard(bench)
    rejected = yard.finish(a="1")
    someday = yard.context().store.add_item("shop", "Someday", after=(rejected,)).id
    landing.reject(yard.context(), rejected, "", dry_run=False)
    found = yard.item(someday)
    assert (found.phase, found.released, found.after) == ("waiting", False, ())


def test_a_hook_that_refuses_every_push_fails_the_target_itself(bench):
    checkout = bench.town.repository()
    script(checkout / ".git/hooks/pre-push", "exit 1")
    yard, tip = Yard(bench, checkout), bench.git(checkout, "rev-parse", "main")
    alone = trials.Order(tip, changes.tree_of(Git(checkout), tip), url="host:shop", ref="main")
    assert "pre-push" in trials.run(yard.context(), bench.rig(), alone, "refinery").failure


def test_a_change_that_has_swallowed_the_work_beneath_it_waits_for_a_person(bench):
    yard = Yard(bench, land="branch")
    rejected = yard.finish(secret="1")
    yard.refine()
    item = yard.begin(a="1")
    bench.commit(yard.source, mine="1")
    yard.git(bench.repo, "fetch", "-q", "origin")
    yard.git(yard.worktree(item), "rebase", "-q", "origin/main")
    yard.git(yard.worktree(item), "reset", "-q", "--soft", "origin/main")
    yard.git(yard.worktree(item), "commit", "-qm", "All in one")
    landing.reject(yard.context(), rejected, "", dry_run=False)
    yard.enqueue(item)
    assert yard.take() == {item: "left"} and yard.files() == ["README", "mine"]


@pytest.mark.parametrize("land", ["base", "branch"])
def test_an_item_that_the_server_declines_holds_up_no_other(bench, land):
    bare, _ = remote(bench)
    yard, hook = Yard(bench, bare, land=land), bare / "hooks/pre-receive"
    script(hook, "exit 1")
    big, good = yard.finish(big="1"), yard.finish(good="1")
    assert ["declined" in alert for alert in yard.refine()] == [True]
    assert yard.item(big).phase == yard.item(good).phase == "queued"

    script(hook, "read _ new _; ! git cat-file -e $new:big 2>&- || { echo Too big; exit 1; }")
    later = yard.finish(later="1")
    assert yard.refine() == [] and yard.item(good).landed and yard.item(later).landed
    assert "Too big" in yard.item(big).feedback


@pytest.mark.parametrize("has_landed", [False, True])
def test_a_rewound_commit_that_an_agent_has_merged_does_not_come_back(bench, has_landed):
    yard = Yard(bench, land="branch")
    first = yard.finish(a="1")
    yard.refine()
    item = yard.begin(b="1")
    bench.commit(yard.source, regretted="1")
    yard.git(bench.repo, "fetch", "-q", "origin")
    yard.git(yard.worktree(item), "merge", "-q", "--no-edit", "origin/main")
    yard.enqueue(item)
    if has_landed:
        yard.refine()
    yard.git(yard.source, "reset", "-q", "--hard", "HEAD~")
    yard.refine()
    assert yard.take() == {first: "landed", item: "left"}
    assert yard.refine() == [] and "taken off the base" in yard.item(item).held_for
    assert yard.files() == yard.files("gtd-landed") == ["README", "a"]


def test_taking_all_approves_nothing(bench):
    yard = Yard(bench, review="person")
    item = yard.finish(a="1")
    assert yard.take() == {item: "left"} and yard.take(item) == {item: "landed"}


def test_a_verify_that_rewrites_a_file_has_not_passed_it(bench):
    yard = Yard(bench, land="base", verify=["sh", "-c", "test ! -e a || echo tidy >a"])
    item = yard.finish(a="1")
    assert yard.refine() == [] and "changes a" in yard.item(item).feedback


def test_what_a_killed_landing_has_landed_cannot_be_dropped(bench, monkeypatch):
    yard = Yard(bench)
    item = yard.finish(a="1")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Lander, "_settle", Mock(side_effect=KeyboardInterrupt))
        yard.take()
    with pytest.raises(UsageError, match="not on the merge queue"):
        drop_from_queue(yard.context(), item, dry_run=False)
    assert yard.item(item).is_in_base
