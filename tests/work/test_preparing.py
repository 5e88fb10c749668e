"""A worktree that works: its start, its ignored files, its set-up and its submodules."""

import shutil

import pytest

from gtd.base.errors import GtdError
from gtd.git import unsaved, worktrees
from gtd.git.command import Git
from gtd.work.lineage import Ancestor
from gtd.work.queue import size_of

IGNORING = {".gitignore": ".env\ncerts/\nbuilt\n"}


def names(tree):
    return {path.name for path in tree.iterdir()} - {".git", "README"}


def test_it_starts_from_the_fresh_base_whatever_the_checkout_is_doing(bench):
    bench.add()
    bench.commit(bench.source, fresh="1")
    bench.git(bench.source, "switch", "-qc", "mine")
    bench.commit(bench.source, mine="1")
    assert names(bench.prepare("a")) == {"fresh"}


def test_a_failed_fetch_is_a_warning(bench):
    bench.add()
    shutil.rmtree(bench.source)
    assert (bench.prepare("a") / "README").exists()
    assert "the fetch failed" in bench.town.events("warning", item="a")[0]["reason"]


def test_a_follower_starts_from_the_base_once_the_other_is_in_it(bench):
    bench.add()
    bench.commit(bench.prepare("a"), a="1")
    bench.commit(bench.prepare("b"), b="1")
    bench.commit(bench.source, later="1")
    assert names(bench.prepare("c", after=["a"])) == {"a"}
    bench.squash("a")
    bench.prepare("d", after=["a"])
    assert bench.start_of("d") == bench.git(bench.source, "rev-parse", "main")
    assert names(bench.prepare("e", after=["a", "b"])) == {"a", "b", "later"}


def lineage_of(bench, items, landed):
    """The item that is called landed is in the newest commit of the user's checkout."""
    found = []
    for item in items:
        start, branch = bench.start_of(item), f"gtd/{item}"
        commit = bench.git(bench.source, "rev-parse", "HEAD") if item == landed else ""
        size = size_of(Git(bench.repo), start, branch)
        found.append(Ancestor(item, start, branch, bool(commit), commit, size))
    return found


def test_what_was_squashed_is_not_merged_again_with_the_work_that_is_built_on_it(bench):
    bench.add()
    bench.commit(bench.prepare("a"), shared="a", gone="a")
    tree = bench.prepare("b", after=["a"])
    (tree / "gone").unlink()
    bench.commit(tree, shared="b")
    bench.squash("a")
    bench.commit(bench.prepare("c"), c="1")
    for item, after in (("d", ["a", "b"]), ("e", ["c", "b"])):
        tree = bench.prepare(item, after, ancestors=lineage_of(bench, sorted({"a", *after}), "a"))
        assert (tree / "shared").read_text() == "b" and "gone" not in names(tree)


@pytest.mark.parametrize("goes_on", [False, True])
def test_an_item_that_was_taken_alone_does_not_stand_for_the_one_that_it_follows(bench, goes_on):
    bench.add()
    bench.commit(first := bench.prepare("a"), a="1")
    bench.commit(bench.prepare("b", after=["a"]), b="1")
    bench.commit(bench.prepare("c", after=["b"]), c="1")
    bench.git(bench.source, "cherry-pick", bench.take("b"))
    bench.commit(bench.prepare("d"), d="1")
    if goes_on:
        bench.commit(first, a="2")
    tree = bench.prepare("e", ["c", "d"], ancestors=lineage_of(bench, "abcd", "b"))
    assert names(tree) == {"a", "b", "c", "d"}


def test_files_and_folders_are_copied_before_the_setup_which_runs_once(bench):
    setup = ["sh", "-c", "cat .env certs/key >>built"]
    bench.add(files=IGNORING, copy=[".env", "certs"], setup=setup)
    (bench.source / "certs").mkdir()
    (bench.source / "certs/key").write_text("key")
    (bench.source / ".env").write_text("env ")
    (bench.source / ".env").chmod(0o400)
    bench.prepare("a")
    tree = bench.prepare("a")
    assert (tree / "built").read_text() == "env key"
    assert (tree / ".env").stat().st_mode & 0o777 == 0o400


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("certs", "certs does not exist, but is named in rigs.shop.copy"),
        ("notes", "does not ignore it"),
        ("out/.env", "leads out of the repository"),
    ],
)
def test_a_file_that_cannot_be_copied_says_why(bench, tmp_path, name, complaint):
    bench.add(files=IGNORING, copy=[name])
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/.env").write_text("kept")
    (bench.source / "out").symlink_to(tmp_path / "outside")
    bench.commit(bench.source, other="1")
    (bench.source / "notes").touch()
    with pytest.raises(GtdError, match=complaint):
        bench.prepare("a")
    assert (tmp_path / "outside/.env").read_text() == "kept"


def test_a_rig_added_by_url_copies_from_the_folder_that_is_named(bench, tmp_path):
    bench.add(bench.town.repository(files=IGNORING).as_uri(), copy=[".env"])
    with pytest.raises(GtdError, match=r"set rigs\.shop\.copy_from"):
        bench.prepare("a")
    (tmp_path / ".env").write_text("env")
    bench.town.configure(rigs={"shop": {"copy_from": str(tmp_path)}})
    assert (bench.prepare("a") / ".env").read_text() == "env"


def test_a_setup_that_hangs_is_ended(bench):
    bench.add(setup=["sleep", "600"], setup_timeout="100ms")
    with pytest.raises(GtdError, match="`sleep 600` did not finish within 100ms"):
        bench.prepare("a")


def test_a_setup_that_leaves_the_tree_dirty_is_a_warning(bench):
    bench.add(setup=["touch", "package-lock.json"])
    bench.prepare("a")
    assert "package-lock.json" in bench.town.events("warning")[0]["reason"]


def test_a_branch_without_commits_moves_to_the_new_base_but_never_over_edits(bench):
    bench.add()
    for item, name in (("a", "draft"), ("b", "README")):
        (bench.prepare(item) / name).write_text("my edit")
    bench.commit(bench.source, README="changed", mended="1")
    assert names(bench.prepare("a")) == {"draft", "mended"}
    tree = bench.prepare("b")
    assert (names(tree), (tree / "README").read_text()) == (set(), "my edit")
    assert bench.start_of("b") == bench.git(tree, "rev-parse", "HEAD")


def test_a_lost_worktree_is_made_again_and_a_strange_folder_is_left_alone(bench):
    bench.add()
    tree = bench.prepare("a")
    bench.commit(tree, a="1")
    shutil.rmtree(tree)
    assert names(bench.prepare("a")) == {"a"}
    (tree / ".git").unlink()
    with pytest.raises(GtdError, match="no worktree of git any more"):
        bench.prepare("a")
    assert (tree / "a").exists()


def test_a_checkout_that_was_cut_short_is_made_anew(bench):
    source = bench.town.repository(files={".gitattributes": "z filter=slow\n", "z": "z"})
    bench.add(source)
    bench.git(bench.repo, "config", "filter.slow.smudge", "kill -9 $PPID")
    with pytest.raises(GtdError, match="SIGKILL"):
        bench.prepare("a")
    bench.git(bench.repo, "config", "--unset", "filter.slow.smudge")
    tree = bench.prepare("a")
    assert (tree / "z").exists()
    assert unsaved.in_worktree(Git(tree), "gtd/a") == []


def test_submodules_are_checked_out_also_by_a_relative_url(bench, tmp_path):
    allow = ("-c", "protocol.file.allow=always")
    inner = bench.town.repository("inner", {"deep": "1"})
    library = bench.town.repository("library")
    upstream = bench.town.repository("upstream")
    for outer, name in ((library, inner.name), (upstream, library.name)):
        bench.git(outer, *allow, "submodule", "-q", "add", f"../{name}")
        bench.git(outer, "commit", "-qm", "Add a submodule")
    bench.git(tmp_path, *allow, "clone", "-q", "--recurse-submodules", upstream, "checkout")
    bench.add(tmp_path / "checkout")
    for item in "ab":
        tree = bench.prepare(item)
        assert (tree / "library/inner/deep").exists()
    assert unsaved.in_worktree(Git(tree), "gtd/b") == []
    bench.commit(tree / "library", mine="1")
    bench.commit(tree, b="1")
    assert unsaved.in_worktree(Git(tree), "gtd/b") == [
        "commits in a submodule that were not pushed"
    ]


def test_the_users_git_settings_do_not_get_in_the_way(bench):
    source = bench.town.repository()
    for setting in (
        ("safe.bareRepository", "explicit"),
        ("submodule.recurse", "true"),
        ("color.ui", "always"),
        ("status.showUntrackedFiles", "no"),
        ("clone.defaultRemoteName", "upstream"),
    ):
        bench.git(source, "config", "--global", *setting)
    bench.git(source, "config", "user.email", "at-work@example.com")
    bench.add(source)
    tree = bench.prepare("a")
    bench.commit(tree, a="1")
    (tree / "new").touch()
    assert bench.git(tree, "log", "-1", "--format=%ae") == "at-work@example.com"
    assert worktrees.uncommitted(Git(tree)) == ["?? new"]


# A git whose `update-ref` fails throughout the first run, with a message of the real git's.
GIT_WITH_A_MISHAP = f"""#!/bin/sh
case "${{GT_RUN:+run}} $*" in run*" update-ref "*)
    echo "$GT_RUN" >>"$MARKS/runs"
    if [ "$(head -n 1 "$MARKS/runs")" = "$GT_RUN" ]; then
        cat "$MARKS/complaint" >&2
        exit 128
    fi
esac
exec {shutil.which("git")} "$@"
"""


@pytest.mark.parametrize(
    "said",
    ["cannot update ref 'a': couldn't write 'a.lock'", "the remote end hung up unexpectedly"],
)
def test_what_git_loses_to_a_full_disk_or_a_killed_helper_is_tried_again_with_no_person(town, said):
    (town.marks / "complaint").write_text(f"fatal: {said}\n")
    git = town.folder / "bin/git"
    git.parent.mkdir()
    git.write_text(GIT_WITH_A_MISHAP)
    git.chmod(0o755)
    town.env["PATH"] = f"{git.parent}:{town.env['PATH']}"
    item = town.up("shop").sling("commit a; gtctl done")

    assert town.closed(item).outcome == "done"
    assert len(town.events("started", item=item, purpose="prepare")) == 2
