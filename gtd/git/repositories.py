"""The branches of a rig's own bare repository: merging them, and where their work begins."""

import os
import tempfile
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from gtd.git import locks
from gtd.git.command import Git, GitError
from gtd.host.commands import Outcome

MERGE_TREE_SINCE = (2, 38)
DIFF = ("diff-tree", "-r", "--find-renames", "--ignore-submodules=none")


class ConflictError(GitError):
    pass


class Author:
    """Makes commits with the user's identity, and signed if they sign."""

    def __init__(self, repo: Git) -> None:
        self._repo = repo
        self._signing = ["-S"] if repo.find("config", "--bool", "commit.gpgSign") == "true" else []

    def commit(self, tree: str, parents: list[str], message: str, **env: str) -> str:
        options = [*self._signing, *(word for parent in parents for word in ("-p", parent))]
        return self._repo("commit-tree", *options, tree, stdin=os.fsencode(message), **env)


def base_branch(repo: Git, recorded: str) -> str:
    return recorded or repo("symbolic-ref", "--short", "HEAD")


def base_commit(repo: Git, base: str) -> str:
    found = repo.commit(f"refs/remotes/origin/{base}") or repo.commit(f"refs/heads/{base}")
    if not found:
        raise GitError(f"{repo.where} has no branch {base}. Check the rig with: gtctl doctor")
    return found


def branch_heads(repo: Git) -> dict[str, str]:
    return {ref.removeprefix("refs/heads/"): head for ref, head in repo.refs("refs/heads").items()}


def merge_commits(repo: Git, commits: dict[str, str]) -> str:
    """One commit that holds all the given ones, which are keyed by a name for messages."""
    names = _independent(repo, commits)
    merged, *others = names
    so_far = names[merged]
    for other in others:
        outcome = _merge_by_attributes(repo, merged, other)
        tree, *conflicts = outcome.text.splitlines() or [""]
        if outcome.status == 1 and conflicts:
            raise ConflictError(
                f"{so_far} and {names[other]} conflict in {', '.join(conflicts[:10])}"
            )
        if outcome.failure:
            raise GitError(f"git merge-tree (git 2.38 or later) {outcome.complaint}")
        so_far = f"{so_far} and {names[other]}"
        merged = Author(repo).commit(tree, [merged, other], f"Merge {so_far}\n")
    return merged


def merge_as(repo: Git, commits: dict[str, str], tree: str) -> str:
    """Like `merge_commits`, for a caller that has worked out the files."""
    names = _independent(repo, commits)
    first, *others = names
    if not others and repo("rev-parse", f"{first}^{{tree}}") == tree:
        return first  # There is nothing to merge.
    return Author(repo).commit(tree, list(names), f"Merge {' and '.join(names.values())}\n")


def _independent(repo: Git, commits: dict[str, str]) -> dict[str, str]:
    """The commits that none of the others holds, each with its name."""
    independent = repo("merge-base", "--independent", *commits.values()).split()
    return {commit: name for name, commit in commits.items() if commit in independent}


def _merge_by_attributes(repo: Git, ours: str, theirs: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        copy_attributes(repo, ours, Path(folder))
        return with_work_tree(repo, Path(folder)).attempt(
            "merge-tree", "--write-tree", "--name-only", "--no-messages", ours, theirs
        )


def copy_attributes(repo: Git, commit: str, folder: Path) -> None:
    """Git looks for merge drivers in a work tree's .gitattributes, so it gets one with those."""
    for path in map(Path, repo("ls-tree", "-r", "-z", "--name-only", commit).split("\0")):
        if path.name == ".gitattributes" and ".." not in path.parts and not path.is_absolute():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(repo.output("cat-file", "blob", f"{commit}:{path}"))


def with_work_tree(repo: Git, folder: Path) -> Git:
    return repo.at(folder).having(GIT_DIR=str(repo.common_dir()), GIT_WORK_TREE=str(folder))


def own_start(repo: Git, start: str, head: str, base: str) -> str:
    """Where a branch's own work begins: later than `start` if it has caught up with the base."""
    fork = repo.merge_base(base, head)
    if not (start and repo.commit(start)):
        return fork or base
    if not repo.contains(head, start):
        return _last_copy(repo, start, head, fork) if fork else base
    return fork if fork and repo.contains(fork, start) else start


def _last_copy(repo: Git, start: str, head: str, fork: str) -> str:
    """A rebase onto the base copies the work that a branch was built on, which is not its own."""
    marked = ("rev-list", "--reverse", "--topo-order", "--cherry-mark", "--right-only")
    commits = repo(*marked, f"{start}...{head}", f"^{fork}", "--").split()
    copies = list(takewhile(lambda commit: commit.startswith("="), commits))
    return copies[-1][1:] if copies else fork


def size_of(repo: Git, start: str, head: str) -> tuple[int, int, int, int]:
    """The numbers of commits, files, added lines and removed lines between two commits."""
    listing = repo(*DIFF, "--numstat", start, head)
    rows = [row.split("\t") for row in listing.split("\n") if row]
    added, removed = (sum(int(row[n]) for row in rows if row[n].isdigit()) for n in (0, 1))
    return int(repo("rev-list", "--count", f"{start}..{head}", "--")), len(rows), added, removed


def subjects(repo: Git, start: str, head: str, most: int) -> list[str]:
    """The subjects of the newest commits after `start`, oldest first."""
    log = ("log", "--no-merges", "--reverse", f"-{most}", "--format=%s", f"{start}..{head}", "--")
    return repo.output(*log).decode(errors="replace").splitlines()


def start_ref(item: str) -> str:
    return f"refs/gtd/start/{item}"


def earlier_refs(item: str) -> str:
    """Under this name are the heads that the item's branch had before it was moved."""
    return f"refs/gtd/earlier/{item}"


def carried_refs(item: str) -> str:
    """Under this name are the snapshots by which the item travels to and from a worker."""
    return f"refs/gtd/carried/{item}"


def delete_branch(repo: Git, item: str, head: str) -> None:
    """Delete an item's branch, if it is still at `head`, and the refs that go with it."""
    branch = f"refs/heads/gtd/{item}"
    others = [start_ref(item), *repo.refs(earlier_refs(item), carried_refs(item))]
    # An earlier try may have been killed, and no agent will come to clear these.
    in_the_way = (*(f"{ref}.lock" for ref in (branch, *others)), *locks.OF_ALL_REFS)
    with suppress(OSError):  # Git then names the lock.
        locks.clear_unheld({f"{repo.where}/{name}": [repo.where.parent] for name in in_the_way})
    refs = [f"{branch} {head}", *others]
    repo("update-ref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in refs).encode())
