"""A workspace's whole state as one commit, so that another machine can go on from there.

Its tree has the working files under `files` and the index under `staged`. Its message has HEAD,
the branch, open conflicts and a half-done merge or rebase. The same state gives the same commit.
Ignored files and the stash are left out. For a sandbox, `take` and `restore` run inside.
"""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec

from gtd.base import files
from gtd.git import origin, repositories
from gtd.git.command import Git, GitError
from gtd.town.records import Value

ObjectId = Annotated[str, msgspec.Meta(pattern=r"\A([0-9a-f]{40}([0-9a-f]{24})?)?\Z")]
# The side branches are below this name.
KEPT = "gtd-kept"
# What git keeps beside HEAD during a merge, a cherry-pick or a rebase.
_OPERATION = (
    *("MERGE_HEAD", "MERGE_MSG", "MERGE_MODE", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD"),
    *("REBASE_HEAD", "rebase-merge", "rebase-apply", "sequencer"),
)
_NAMES_COMMITS = re.compile(r"\w+_HEAD|rebase-\w+/(onto|orig-head)")
_FILE_NAME = re.compile(rf"({'|'.join(_OPERATION)})(/\w[\w.-]*)*", re.ASCII)
_ALWAYS_THE_SAME = {
    f"GIT_{who}_{what}": value
    for who in ("AUTHOR", "COMMITTER")
    for what, value in (("NAME", "gtd"), ("EMAIL", "gtd@gtd.invalid"), ("DATE", "@0 +0000"))
}
_FETCH = ("--quiet", "--no-tags", "--no-prune", "--no-recurse-submodules", "--no-write-fetch-head")


class _About(Value, frozen=True):
    head: ObjectId
    tip: ObjectId
    on_branch: bool
    # As `git ls-files --unmerged -z` lists them.
    conflicts: bytes = b""
    operation: dict[str, bytes] = {}
    format: int = files.FORMAT


class Restored(Value, frozen=True):
    # The workspace's snapshots before and after.
    before: ObjectId
    after: ObjectId


def obstacle(repo: Git, base: str, filters: list[str]) -> str:
    """What the repository has that no snapshot carries; empty if nothing."""
    if filters:
        return f"uses the git filter {filters[0]}"
    if origin.is_partial_clone(repo):
        return "is a partial clone"
    has_submodules = repo("ls-tree", repositories.base_commit(repo, base), ".gitmodules")
    return "has submodules" if has_submodules else ""


def ref_of(item: str, name: str) -> str:
    return f"{repositories.carried_refs(item)}/{name}"


def take(tree: Git, item: str, branch: str) -> ObjectId:
    """Changes nothing that the agent's git looks at, so the agent may be at work."""
    private = tree.private_dir()
    on_branch = tree.find("symbolic-ref", "--quiet", "HEAD") == f"refs/heads/{branch}"
    tip = tree.commit(f"refs/heads/{branch}")
    head = tip if on_branch else tree.commit("HEAD")
    with tempfile.TemporaryDirectory() as folder:
        with suppress(FileNotFoundError):
            shutil.copy2(private / "index", f"{folder}/index")
        git = tree.having(GIT_INDEX_FILE=f"{folder}/index")
        conflicts = git.output("ls-files", "--unmerged", "-z")
        entries = [entry.split(b"\t", 1) for entry in conflicts.split(b"\0") if entry]
        if entries:
            paths = b"".join(path + b"\0" for _, path in entries)
            git("update-index", "--force-remove", "-z", "--stdin", stdin=paths)
        staged = git("write-tree")
        # Status 1 is for what git cannot add at all, such as an empty repository within.
        git.succeeds("-c", "core.safecrlf=false", "add", "--all", "--ignore-errors")
        rows = [f"040000 tree {git('write-tree')}\tfiles", f"040000 tree {staged}\tstaged"]
    sides = {side.split()[1].decode() for side, _ in entries if not side.startswith(b"160000")}
    rows += [f"100644 blob {blob}\t{blob}" for blob in sides]
    about = _About(head, tip, on_branch, conflicts, dict(_operation_files(private)))
    named = (
        tree.commit(word.decode())
        for name, content in about.operation.items()
        if _NAMES_COMMITS.fullmatch(name)
        for word in re.findall(rb"[0-9a-f]{40,64}", content)
    )
    parents = (f"-p{commit}" for commit in dict.fromkeys([head, tip, *named]) if commit)
    whole = tree("mktree", stdin="".join(f"{row}\n" for row in rows).encode())
    commit = tree.having(**_ALWAYS_THE_SAME)(
        *("-c", "i18n.commitEncoding=UTF-8", "commit-tree", "--no-gpg-sign", whole, *parents),
        stdin=msgspec.json.encode(about),
    )
    tree("update-ref", ref_of(item, "taken"), commit)
    return commit


def _operation_files(private: Path) -> Iterator[tuple[str, bytes]]:
    for top in (private / name for name in _OPERATION):
        for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
            with suppress(FileNotFoundError, IsADirectoryError):
                if _FILE_NAME.fullmatch(name := str(path.relative_to(private))):
                    yield name, path.read_bytes()


def _about(git: Git, snapshot: str) -> _About:
    message = git.output("cat-file", "commit", snapshot).partition(b"\n\n")[2]
    try:
        about = msgspec.json.decode(message, type=_About)
    except msgspec.DecodeError as error:
        raise GitError(f"{snapshot} is no snapshot of a workspace: {error}") from None
    if about.format != files.FORMAT or not all(map(_FILE_NAME.fullmatch, about.operation)):
        raise GitError(f"the snapshot {snapshot} has a format that this gtd cannot read")
    return about


def tip_of(git: Git, snapshot: str) -> str:
    """Where the item's branch was."""
    about = _about(git, snapshot)
    return about.tip or about.head


def restore(tree: Git, item: str, branch: str, snapshot: str, expected: str) -> Restored:
    """Safe to repeat. A state other than the `expected` one first gets a ref of its own.

    No other branch is touched: if HEAD was on one, it is detached here.
    """
    about, before = _about(tree, snapshot), take(tree, item, branch)
    if before == snapshot:
        return Restored(before, before)
    if before != expected:
        tree("update-ref", ref_of(item, f"found-{before}"), before)
    # With all the present files in the index, git deletes those that the snapshot lacks.
    tree("read-tree", "--reset", f"{before}:files")
    tree("read-tree", "--reset", "-u", f"{snapshot}:files")
    tree("read-tree", "--reset", f"{snapshot}:staged")
    if about.conflicts:
        tree("update-index", "-z", "--index-info", stdin=about.conflicts)
    if about.tip:
        tree("update-ref", "-m", "gtd: from another machine", f"refs/heads/{branch}", about.tip)
    if about.on_branch or not about.head:
        tree("symbolic-ref", "HEAD", f"refs/heads/{branch}")
    else:
        tree("update-ref", "--no-deref", "HEAD", about.head)
    for path in (tree.private_dir() / name for name in _OPERATION):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    for name, content in about.operation.items():
        files.replace(tree.private_dir() / name, content)
    return Restored(before, take(tree, item, branch))


def keep_aside(repo: Git, item: str, snapshot: str, mark: str) -> str:
    """Put the snapshot's work on a side branch, edits as a last commit. Returns the branch.

    It takes the place of an earlier snapshot with the same `mark`.
    """
    about, name = _about(repo, snapshot), f"{KEPT}/{item}-{mark}"
    heads = [commit for commit in dict.fromkeys([about.head, about.tip]) if commit]
    edited, *committed = repo(
        "rev-parse", f"{snapshot}:files", *(f"{head}^{{tree}}" for head in heads)
    ).split()
    if committed != [edited]:
        message = ("-m", f"Keep the uncommitted edits of {item}")
        parents = (f"-p{head}" for head in heads)
        heads = [repo("commit-tree", "--no-gpg-sign", edited, *parents, *message)]
    repo("update-ref", "--create-reflog", f"refs/heads/{name}", heads[0])
    return name


def drop_edits(tree: Git, item: str, branch: str, saved: str) -> None:
    """Delete what is uncommitted, if the `saved` snapshot has it. Inner repositories stay."""
    if take(tree, item, branch) == saved:
        tree("reset", "--quiet", "--hard")
        tree("clean", "--quiet", "--force", "-d")


def left_behind(tree: Git, branch: str) -> list[str]:
    """Commits that no snapshot has, in a repository that holds one item alone."""
    carried = [commit for commit in (tree.commit("HEAD"), tree.commit(branch)) if commit]
    found = [
        f"the branch {ref.removeprefix('refs/heads/')}"
        for ref, tip in tree.refs("refs/heads").items()
        if tip not in carried and tree("rev-list", "-1", tip, "--not", "--remotes", *carried, "--")
    ]
    return found + (["a stash"] if tree.commit("refs/stash") else [])


def pack(repo: Git, bundle: Path, refs: list[str], known: list[str]) -> None:
    """Write the refs into a bundle, without what the receiver has: the `known` commits."""
    bundle.parent.mkdir(0o700, parents=True, exist_ok=True)
    bundle.with_name(f"{bundle.name}.lock").unlink(missing_ok=True)
    shared = [commit for commit in known if commit and repo.has(commit)]
    # An earlier snapshot is no ancestor, so its files are left out only by naming its tree.
    lacking = (f"^{commit}{part}" for commit in shared for part in ("", "^{tree}"))
    repo("bundle", "create", "--quiet", str(bundle), *refs, *lacking)


def unpack(repo: Git, bundle: Path, *refspecs: str) -> None:
    """Take a bundle's objects, and only the refs that are named."""
    try:
        repo("-c", "protocol.file.allow=always", "fetch", *_FETCH, str(bundle), *refspecs)
    finally:
        bundle.unlink()
