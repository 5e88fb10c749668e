"""What a killed git or a power cut leaves of a workspace or a landing."""

import os
import shutil

import pytest

from gtd.base import files
from gtd.base.system import SYSTEM
from gtd.git import power_cuts
from gtd.git.command import Git, GitError
from gtd.landing import trials
from gtd.runs import results
from gtd.town import tasks
from tests.support.landing import Yard
from tests.support.patrols import incidents
from tests.support.rig import script


def lose_content(path):
    """As a power cut does: the file is empty, and has the time of its last write."""
    written = path.stat().st_mtime_ns
    path.write_text("")
    os.utime(path, ns=(written, written))


def test_only_files_that_were_emptied_without_an_edit_are_checked_out_again(bench):
    bench.add(files=dict.fromkeys(["lost", "also\nlost", "emptied", "edited", "gone"], "old\n"))
    tree = bench.prepare("shop-1")
    later = (tree / "emptied").stat().st_mtime + 1
    for name, text in (("emptied", ""), ("edited", "n\n")):
        (tree / name).write_text(text)
        os.utime(tree / name, (later, later))
    (tree / "gone").unlink()
    lose_content(tree / "lost")
    lose_content(tree / "also\nlost")
    assert power_cuts.restore_lost_content(Git(tree)) == ["also\nlost", "lost"]
    left = {path.name: path.read_text() for path in tree.glob("[!.]*")}
    assert left == {"lost": "old\n", "also\nlost": "old\n", "emptied": "", "edited": "n\n"}


def test_after_a_power_cut_an_agent_does_not_commit_emptied_files(town):
    town.up("shop")
    item = town.sling("lurk go; touch new; git add -A; git commit -qm All")
    town.event("started", item=item, purpose="work")
    town.cut_power()
    lose_content(town.root / "shop/work" / item / "README")
    town.allow("go")
    town.up()
    branch = town.closed(item).branch
    assert town.git(town.root / "shop/.repo.git", "show", f"{branch}:README") == "hello"


def test_what_cannot_be_put_right_afterwards_is_synced(bench, monkeypatch):
    bench.add()
    synced, town = set(), bench.town.paths
    monkeypatch.setattr(SYSTEM, "sync", lambda fd: synced.add(os.fstat(fd).st_ino))
    tree, private = bench.prepare("shop-1"), bench.repo / "worktrees/shop-1"
    tasks.save(town, tasks.Task("task-1", "fetch", "fetch:shop", 60.0))
    run = results.OwnRun(town, "1", town.run("1"), "shop/polecats/ada", "shop-1", "", tree, "", "")
    for path in (run.folder.spec, town.record(run.address)):
        files.write_json(path, {})
    results.leave_result(run, results.Result())
    needed = [tree / ".git", *(private / name for name in ("HEAD", "gitdir", "commondir"))]
    needed += [tasks.path_of(town, "task-1"), run.folder.spec, run.folder.result]
    assert [path for path in needed if path.stat().st_ino not in synced] == []


def test_a_registration_that_was_cut_short_is_replaced(bench):
    bench.add()
    half = bench.repo / "worktrees/shop-1"
    half.mkdir(parents=True)
    for name in ("gitdir", "commondir", "HEAD"):
        (half / name).touch()
    bench.prepare("shop-1")
    assert os.listdir(half.parent) == ["shop-1"] and (half / "HEAD").read_text()


def kill_git_once(bench, command):
    wrapper, folder = bench.town.folder / "bin/git", bench.town.marks
    kill = f'case " $* " in *" {command} "*) mkdir {folder}/killed 2>&- && kill -9 $$;; esac'
    script(wrapper, f'{kill}\nexec {shutil.which("git")} "$@"')
    os.environ["PATH"] = f"{wrapper.parent}:{os.environ['PATH']}"


def test_a_killed_git_is_no_failure_of_the_tree_on_trial(bench):
    yard = Yard(bench, land="base")
    item = yard.finish(a="1")
    kill_git_once(bench, "read-tree")
    context, tree = yard.context(), yard.git(bench.repo, "rev-parse", f"gtd/{item}^{{tree}}")
    with pytest.raises(GitError, match="SIGKILL"):
        trials.run(context, bench.rig(), trials.Order(bench.start_of(item), tree), "refinery")
    assert trials.so_far(context, bench.rig()) == ()


def test_a_landing_gets_past_the_lock_of_its_own_killed_git(bench):
    yard = Yard(bench, land="base")
    item = yard.finish(a="1")
    (bench.repo / "refs/gtd/candidate.lock").touch()
    assert yard.refine() == [] and yard.item(item).is_in_base


def test_the_alert_names_what_a_killed_merge_has_left_in_the_users_way(bench):
    yard = Yard(bench, land="base")
    yard.finish(half_written="1")
    kill_git_once(bench, "merge")
    assert "SIGKILL" in yard.refine()[0]
    (yard.source / "half_written").touch()
    yard.refine()
    assert "half_written" in incidents(yard.town)["landing:shop"].alert.reason


def test_the_git_that_receives_a_landing_syncs_it(bench):
    yard = Yard(bench, land="branch")
    yard.finish(a="1")
    script(yard.source / ".git/hooks/pre-receive", "git config core.fsync >>$MARKS/fsync")
    assert yard.refine() == [] and yard.town.marked("fsync") == ["all"]


def test_the_users_files_are_put_right_after_a_power_cut_in_a_landing(bench, monkeypatch):
    yard = Yard(bench, land="base")
    item = yard.finish(a="1")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("gtd.git.targets._make_durable", interrupt)
        yard.refine()
    lose_content(yard.source / "a")
    assert yard.refine() == [] and yard.item(item).is_in_base
    assert (yard.source / "a").read_text() == "1"


def interrupt(*_):
    raise KeyboardInterrupt
