"""An item's own change, apart from what it was built on: applying it elsewhere, and committing it.

Nothing here needs a worktree, and nothing moves a branch.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gtd.base.text import printable
from gtd.git import repositories
from gtd.git.command import Git, GitError
from gtd.git.union import IN_PLACE_OF_GITS
from gtd.town.records import Value

# The trailers by which a commit says that it lands an item, or takes one out again.
LANDS, REVERTS = "Gtd-Item", "Gtd-Reverts"
# For commits that only carry a tree to git's merge. The same input gives the same commit.
_NOBODY = {
    f"GIT_{who}_{part}": value
    for who in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "gtd"), ("EMAIL", "gtd@gtd.invalid"), ("DATE", "@1 +0000"))
}
_AUTHOR = ("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_AUTHOR_DATE")


class OwnChange(Value, frozen=True):
    """What differs between two commits. To take a change out again, swap the two."""

    item: str
    start: str
    head: str


class Applied(NamedTuple):
    """`tree` is usable only if no file conflicts. Their names are for messages."""

    tree: str
    conflicts: tuple[str, ...] = ()


# By the tree, and the start and head of what was applied to it.
Merges = dict[tuple[str, str, str], Applied]


def shown(path: str) -> str:
    """A file's name for a message. It may hold a newline, or bytes that are no UTF-8."""
    return printable(path.replace("\n", "\\n"))


def tree_of(repo: Git, commit: str) -> str:
    return repo("rev-parse", f"{commit}^{{tree}}")


def carrier(repo: Git, tree: str, parent: str) -> str:
    """A commit that holds the tree, for git's sake. It never lands."""
    return repo(
        "commit-tree", "--no-gpg-sign", tree, "-p", parent, "-m", "To land", stdin=b"", **_NOBODY
    )


class Merger:
    """Three-way merges, by the repository's drivers and with the resolutions that git has seen."""

    def __init__(self, repo: Git, folder: Path, resolutions: Sequence[Path], known: Merges) -> None:
        self.repo, self._folder, self._resolutions = repo, folder, resolutions
        self._git = repositories.with_work_tree(repo, folder)
        self._known = known

    def apply(self, tree: str, start: str, head: str) -> Applied:
        applied = self._known.get((tree, start, head)) or self._merge(tree, start, head)
        if not applied.conflicts:  # Git may yet learn a resolution.
            self._known[tree, start, head] = applied
        return applied

    def _merge(self, tree: str, start: str, head: str) -> Applied:
        # Before 2.40, git cannot be told a merge base. Both sides are made its children instead.
        sides = [carrier(self.repo, side, start) for side in (tree, f"{head}^{{tree}}")]
        merge = ("merge-tree", "--write-tree", "-z", "--no-messages", *sides)
        outcome = self._git.attempt(*IN_PLACE_OF_GITS, *merge)
        merged, *stages = outcome.text.rstrip("\0").split("\0")
        if outcome.failure and not (outcome.status == 1 and merged):
            raise GitError(f"git merge-tree (git 2.38 or later) {outcome.complaint}")
        if not outcome.failure:
            return Applied(merged)
        paths = tuple(dict.fromkeys(stage.partition("\t")[2] for stage in stages))
        resolved = self._as_resolved_before(merged, stages, paths) if paths else ""
        if resolved:
            return Applied(resolved)
        return Applied(merged, tuple(map(shown, paths)) or ("a renamed folder",))

    def _as_resolved_before(self, tree: str, stages: list[str], paths: tuple[str, ...]) -> str:
        """The tree with every conflict resolved by `git rerere`; empty if one is new."""
        caches = [cache for cache in self._resolutions if any(cache.glob("*/postimage*"))]
        if not caches:
            return ""
        with tempfile.TemporaryDirectory() as folder:
            git = self.repo.at(Path(folder))
            hashes = self.repo("rev-parse", "--show-object-format")
            git("init", "--quiet", "--template=", f"--object-format={hashes}")
            git = git.having(GIT_OBJECT_DIRECTORY=str(self.repo.common_dir() / "objects"))
            for cache in caches:
                shutil.copytree(cache, git.where / ".git/rr-cache", dirs_exist_ok=True)
            git("read-tree", tree)
            git.attempt("checkout-index", "--", *paths)
            entries = [*(f"0 {'0' * len(tree)}\t{path}" for path in paths), *stages]
            git("update-index", "-z", "--index-info", stdin=os.fsencode("\0".join(entries) + "\0"))
            git.attempt("-c", "rerere.enabled=true", "-c", "rerere.autoUpdate=true", "rerere")
            return "" if git("ls-files", "--unmerged") else git("write-tree")


@contextmanager
def merging(
    repo: Git,
    onto: str,
    union: Sequence[str] = (),
    checkout: Git | None = None,
    known: Merges | None = None,
) -> Iterator[Merger]:
    """With the merge drivers of `onto`. In files that match `union`, both sides' lines are kept."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        repositories.copy_attributes(repo, onto, folder)
        with (folder / ".gitattributes").open("a") as attributes:
            for pattern in union:
                quoted = pattern.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
                attributes.write(f'\n"{quoted}" merge=union\n')
        homes = [git.common_dir() for git in (repo, checkout) if git]
        yield Merger(
            repo, folder, [home / "rr-cache" for home in homes], {} if known is None else known
        )


class Committer:
    """Makes the commits that land, in the rig's style."""

    def __init__(self, merger: Merger, style: str) -> None:
        self._merger, self._repo, self._style = merger, merger.repo, style
        self._make = repositories.Author(self._repo).commit

    def commit(self, onto: str, change: OwnChange, tree: str, message: str, trailer: str) -> str:
        """A descendant of `onto` that has exactly this tree."""
        repo = self._repo
        # Only then does its branch bring nothing but its own commits.
        tips = (onto, change.head)
        if self._style == "merge" and all(repo.contains(tip, change.start) for tip in tips):
            return self._make(tree, [onto, change.head], message)
        copied = "" if self._style == "squash" else self._copy(onto, change, tree, trailer)
        if copied and self._style == "merge":
            return self._make(tree, [onto, copied], message)
        return copied or self._make(tree, [onto], message)

    def _copy(self, onto: str, change: OwnChange, wanted: str, trailer: str) -> str:
        """The change's commits one by one; empty unless that leads to the wanted tree."""
        repo, tip, tree = self._repo, onto, tree_of(self._repo, onto)
        own = ("rev-list", "--reverse", "--parents", f"{change.start}..{change.head}", "--")
        for commit, *parents in map(str.split, repo(*own).splitlines()):
            if (
                len(parents) != 1
                or (step := self._merger.apply(tree, parents[0], commit)).conflicts
            ):
                return ""
            logged = repo("log", "-1", "--date=raw", "--format=%an%x00%ae%x00%ad%x00%B", commit)
            *author, message = logged.split("\0", 3)
            message = with_trailer(repo, message, trailer)
            tree = step.tree
            tip = self._make(tree, [tip], message, **dict(zip(_AUTHOR, author, strict=True)))
        return tip if tree == wanted and tip != onto else ""


def with_trailer(repo: Git, message: str, trailer: str) -> str:
    """An agent's message, safe for a terminal, and with this trailer as the one of its kind."""
    key = re.escape(trailer.partition(":")[0])
    message = re.sub(rf"(?im)\n[ \t]*{key}[ \t]*:.*", "", printable(message))
    options = ("--no-divider", "--if-exists=addIfDifferent", f"--trailer={trailer}")
    return repo("interpret-trailers", *options, stdin=os.fsencode(f"{message.strip()}\n")) + "\n"
