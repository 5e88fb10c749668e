"""The proof that a folder is safe to delete: all that it holds is elsewhere, or can be made again.

Each function returns what would be lost, as phrases. Where git cannot tell, it raises.
"""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path

from gtd.base.text import count
from gtd.git import inheritance, lfs, origin, repositories, submodules, worktrees
from gtd.git.command import Git
from gtd.git.landing import Landings
from gtd.town import records
from gtd.town.paths import SandboxDir
from gtd.town.records import Value

STASH = "a stash"
IN_SUBMODULE = "commits in a submodule that were not pushed"
# A copied folder with more files than this is taken for a cache, such as node_modules.
_MOST_WATCHED = 100
_NOTE = "gtd-prepared.json"
_OTHER_SYSTEMS = {".hg", ".jj", ".svn", ".sl", ".bzr"}
# What pip, Python and cargo leave in the clone of a dependency, as `git status` lists it.
_INSTALLERS_FILE = re.compile(r"\?\? (.*/)?(__pycache__/|[^/]+\.egg-info/|\.cargo-ok)")
_MADE_HERE = re.compile(r"commit|cherry-pick|revert|am|rebase|merge|pull(?!.*Fast-forward)")


class _AsPrepared(Value, frozen=True):
    """What git ignored in a worktree when it was handed to its agent, so could be made again."""

    # A digest of each file that was copied in.
    copies: dict[str, str]
    exclusions: frozenset[str]
    # A fingerprint of each clone that the set-up made, such as a dependency from git.
    clones: dict[str, str] = {}


def edited_copies(tree: Git) -> list[str]:
    """The files that `copy` brought, and that have been edited since the set-up."""
    before = records.load(tree.private_dir() / _NOTE, _AsPrepared)
    copies = before.copies.items() if before else ()
    return [name for name, was in copies if was and _digest(tree.where / name) not in ("", was)]


def note_prepared(
    tree: Git, copied: Iterable[str], edited: Iterable[str], *, only_set_up: bool
) -> None:
    """Record what the set-up has left. `edited` is what `edited_copies` said before it.

    With `only_set_up`, nothing else has run in the worktree.
    """
    paths = []
    for top in (tree.where / name for name in copied):
        below = list(islice(top.rglob("*"), _MOST_WATCHED + 1)) if top.is_dir() else [top]
        paths += below if len(below) <= _MOST_WATCHED else []
    copies = {str(path.relative_to(tree.where)): _digest(path) for path in paths}
    note = tree.private_dir() / _NOTE
    # A second set-up must not pass off what an agent has done since the first as its own.
    first = records.load_if_readable(note, _AsPrepared)
    exclusions = first.exclusions if first else frozenset(inheritance.added_exclusions(tree))
    clones = first.clones if first else {}
    if first:
        copies |= {name: first.copies[name] for name in edited}
    if only_set_up:
        with suppress(OSError):
            clones = {
                str(path.relative_to(tree.where.resolve())): _fingerprint(path)
                for path, kind in _repositories_below(tree)
                if kind == "bare" or (path / kind).is_dir()
            }
    records.save(note, _AsPrepared(copies, exclusions, clones))


def _fingerprint(clone: Path) -> str:
    """Changes whenever a file is written in the clone, except by running or looking at it."""
    stamps = []
    for folder, inner, names in os.walk(clone, onerror=_raise):
        inner[:] = [name for name in inner if name != "__pycache__"]
        for path in (Path(folder, name) for name in names):
            if path != clone / ".git/index":
                found = path.lstat()
                stamps.append((str(path.relative_to(clone)), found.st_size, found.st_mtime_ns))
    return hashlib.sha256(ascii(sorted(stamps)).encode()).hexdigest()


def _raise(error: OSError) -> None:
    raise error


def _digest(path: Path) -> str:
    """Empty for all but text files: a database changes whenever the tests run."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        if b"\0" in file.read(8000):
            return ""
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()


def in_worktree(tree: Git, branch: str) -> list[str]:
    """What would be lost with an item's worktree, while the rig's repository stays."""
    home, private = tree.where.resolve(), tree.private_dir()
    prepared = records.load(private / _NOTE, _AsPrepared)
    reasons = [*_in_files(tree), *_in_private_refs(tree)]
    if prepared:
        reasons += _ignored_since_set_up(tree, prepared)
    if any(f"on {branch.lower()}: " in line.lower() for line in tree("stash", "list").splitlines()):
        reasons.append(STASH)
    doomed = dict.fromkeys(submodules.kept_in(private), "a submodule")
    for path, kind in _repositories_below(tree):
        name, inner = str(path.relative_to(home)), tree.at(path)
        if prepared and name in prepared.clones and prepared.clones[name] == _fingerprint(path):
            continue
        if kind == "bare":
            doomed[path] = name
        elif kind != ".git" or inner.attempt("rev-parse", "--git-dir").failure:
            reasons.append(f"the repository {name}/{kind}, which git cannot check")
        else:
            found, common = _in_files(inner), inner.common_dir()
            if common.is_relative_to(home) or common.is_relative_to(private):
                doomed.setdefault(common, name)
            else:
                found += _in_private_refs(inner)
                doomed |= dict.fromkeys(submodules.kept_in(inner.private_dir()), "a submodule")
            reasons += [f"{what} in {name}" for what in found]
    for git_dir, name in list(doomed.items()):
        doomed |= {path: name for path in submodules.kept_in(git_dir) if path not in doomed}
    copies = _users_submodules(tree) if doomed else []
    for git_dir, name in doomed.items():
        reasons += _in_inner_repository(tree.inside(git_dir), name, home, copies)
    return list(dict.fromkeys(reasons))


def in_own_repository(tree: Git, branch: str, saved: str, content: list[str]) -> list[str]:
    """Like `in_worktree`, for a repository that goes too.

    The rig has the branch up to `saved`, but lacks this LFS `content` of it.
    """
    reasons = [what for what in in_worktree(tree, branch) if what != STASH]
    if tree.commit("refs/stash"):
        reasons.append("a stash of its own")
    reasons += _worktrees_outside(tree, tree.where.resolve())
    if lfs.stored(tree).intersection(content):
        reasons.append("LFS content that the rig lacks")
    given = origin.checkout_of(tree)
    tags = list(given.refs("refs/tags").values()) if given else []
    kept = "".join(f"^{commit}\n" for commit in filter(None, [saved, *tags]))
    refs = ("--exclude=refs/stash", "--exclude=refs/gtd/*", "--glob=refs/*")
    own = ("--ignore-missing", "--stdin", *refs, "--not", "--remotes", "--")
    if tree("rev-list", "-1", *own, stdin=kept.encode()):
        reasons.append("commits that the rig's branch lacks")
    return reasons


def _in_files(tree: Git) -> list[str]:
    reasons = []
    if changes := [c for c in worktrees.uncommitted(tree) if not _INSTALLERS_FILE.fullmatch(c)]:
        reasons.append(count(len(changes), "uncommitted file"))
    if operation := worktrees.unfinished_operation(tree):
        reasons.append(f"{operation} is half done")
    # `git status` does not look at files with these flags, nor into an absent submodule's folder.
    flagged = (
        row for row in tree("ls-files", "-v", "-z").split("\0") if row[:1] in ("h", "s", "S")
    )
    if any((tree.where / row[2:]).exists() for row in flagged):
        reasons.append("files marked assume-unchanged or skip-worktree")
    for path in submodules.links(tree):
        if not (tree.where / path / ".git").exists() and any((tree.where / path).glob("*")):
            reasons.append(f"files in {path}, a submodule that is not checked out")
    return reasons


def _in_private_refs(tree: Git) -> list[str]:
    """What a linked worktree's own directory alone keeps alive."""
    reasons, named = [], ("--not", "--branches", "--remotes", "--tags", "--glob=refs/gtd")
    own = tree.refs("refs/worktree").values()
    if tree("rev-list", "-1", "--ignore-missing", "HEAD", *own, *named, "--"):
        reasons.append("commits that are on no branch")
    if tree("rev-list", "-1", "--ignore-missing", *_left_behind(tree), *named, "--"):
        reasons.append("commits left behind on a detached HEAD")
    if (tree.private_dir() / "locked").exists():
        reasons.append("a lock from `git worktree lock`")
    return reasons


def _moves_of_head(repo: Git) -> list[list[str]]:
    """Each entry of HEAD's reflog, newest first: the commit, and how HEAD got there."""
    if not repo.commit("HEAD"):
        return []
    rows = repo("reflog", "show", "--format=%H %gs", "HEAD", "--").split("\n")
    return [row.split(" ", 1) for row in rows if " " in row]


def _left_behind(repo: Git) -> set[str]:
    """Commits that were made on a detached HEAD and left there. Only the reflog names them."""
    return {
        commit
        for (_, left), (commit, came) in pairwise(_moves_of_head(repo))
        if left.startswith(f"checkout: moving from {commit} ") and not came.startswith("checkout: ")
    }


def _ignored_since_set_up(tree: Git, before: _AsPrepared) -> list[str]:
    """Ignored files count as build output, unless they show that somebody has worked on them."""
    note = tree.private_dir() / _NOTE
    reasons = [f"edits to the copied {name}" for name in edited_copies(tree)]
    cached = (path for path in (tree.where / ".dvc/cache").rglob("*") if path.is_file())
    # The clock of files ticks only every few milliseconds, so the same time may be a later one.
    if any(path.stat().st_ctime >= note.stat().st_mtime for path in cached):
        reasons.append("new data in DVC's cache")
    hooks = inheritance.hooks_in_place_of_lfs(tree, origin.checkout_of(tree))
    reasons += [f"the uncommitted hook {name}" for name in hooks]
    added = [line for line in inheritance.added_exclusions(tree) if line not in before.exclusions]
    if added:
        listing = tree.output("ls-files", "-z", "-oi", "--exclude-standard", "--directory")
        rules = tree.attempt("check-ignore", "-vz", "--stdin", stdin=listing).text.split("\0")
        for file, pattern, path in zip(rules[::4], rules[2::4], rules[3::4], strict=False):
            if file.endswith("info/exclude") and pattern in added:
                return [*reasons, f"{path}, hidden by a line that was added to info/exclude"]
    return reasons


def _repositories_below(tree: Git) -> Iterator[tuple[Path, str]]:
    """Each folder that is a repository or worktree, ignored or not, and the entry that says so."""
    home = tree.where.resolve()
    for folder, inner, names in os.walk(home, onerror=_raise):
        path = Path(folder)
        kinds = [name for name in inner if name in _OTHER_SYSTEMS]
        if ".git" in inner + names and path != home and not _is_empty(path / ".git"):
            kinds.append(".git")
        inner[:] = [name for name in inner if name not in (".git", *kinds)]
        if "HEAD" in names and {"objects", "refs"} <= set(inner):
            kinds.append("bare")
            inner.clear()
        # A project may have committed one, as test data.
        yield from (
            (path, kind)
            for kind in kinds
            if kind == ".git" or not _is_tracked(tree, path if kind == "bare" else path / kind)
        )


def _is_empty(path: Path) -> bool:
    """Some tools leave an empty .git, to end git's search for a repository."""
    return not any(path.iterdir()) if path.is_dir() else not path.lstat().st_size


def _is_tracked(tree: Git, path: Path) -> bool:
    return bool(tree("ls-files", "--", f":(literal){path.relative_to(tree.where.resolve())}"))


def _users_submodules(repo: Git) -> list[Git]:
    checkout = origin.checkout_of(repo)
    return list(submodules.of_checkout(checkout)) if checkout else []


def _in_inner_repository(repo: Git, name: str, home: Path, copies: list[Git]) -> list[str]:
    """A submodule or a clone, which goes whole. `copies` may have its commits."""
    reasons = [f"{name}, which has {what}" for what in _worktrees_outside(repo, home)]
    if repo.commit("refs/stash"):
        reasons.append(f"a stash in {name}")
    own = own_tips(repo)
    if not all(any(_keeps(copy, tip) for copy in copies) for tip in own):
        reasons.append(f"commits in {name} that were not pushed")
    elif own and lfs.lacking(repo, None, *own, "--not", "--remotes").difference(
        *map(lfs.stored, copies)
    ):
        reasons.append(f"LFS content in {name} that was not pushed")
    if _has_annexed_content(repo):
        reasons.append(f"git-annex content in {name}")
    return reasons


def own_tips(repo: Git) -> set[str]:
    """The newest of the commits that were not fetched from elsewhere, nor pushed there."""
    if repo.find("config", "--bool", "remote.origin.mirror") == "true":
        return set()
    tips = ("--ignore-missing", "--exclude=refs/stash", "--all", *_left_behind(repo))
    rows = repo("rev-list", "--parents", *tips, "--not", "--remotes", "--").splitlines()
    parents = {commit: rest for commit, *rest in map(str.split, rows)}
    if not parents:
        return set()
    # A tag or a single commit is fetched with no branch of the remote's to show for it.
    fetch_head = repo.where / "FETCH_HEAD"
    last_fetch = fetch_head.read_text(errors="replace") if fetch_head.exists() else ""
    fetched = re.findall(r"^[0-9a-f]+", last_fetch, re.M) + (["--tags"] if repo("remote") else [])
    own = set(repo("rev-list", *tips, "--not", "--remotes", *fetched, "--").split())
    own |= {c for c, how in _moves_of_head(repo) if c in parents and _MADE_HERE.match(how)}
    return own.difference(*(parents[commit] for commit in own))


def _keeps(repo: Git, commit: str) -> bool:
    return repo.has(commit) and not repo("rev-list", "-1", commit, "--not", "--all", "--")


def _has_annexed_content(repo: Git) -> bool:
    return any(path.is_file() for path in repo.common_dir().glob("annex/objects/*/*/*/*"))


def _worktrees_outside(repo: Git, home: Path) -> list[str]:
    folders = worktrees.registered(repo).values()
    return [f"the worktree {f}" for f in folders if f.exists() and not f.is_relative_to(home)]


def in_rig(repo: Git, work: Path, tip: str, held_in: Callable[[Path], list[str]]) -> list[str]:
    """What would be lost with a rig's repository and its worktrees, which are in `work`.

    `tip` is where the source has the base just now, and `held_in` checks one worktree. These are
    whole sentences.
    """
    checkout = origin.checkout_of(repo)
    landings, reasons = Landings(repo, tip), []
    for branch, head in repositories.branch_heads(repo).items():
        start = repo.commit(repositories.start_ref(branch.removeprefix("gtd/")))
        if not landings.how(start, head):
            reasons.append(f"the branch {branch} is not merged")
    if landings.undecided:
        reasons.append(landings.undecided)
    reasons += _in_other_refs(repo, checkout, tip)
    if lacking := lacking_content(repo, "--all"):
        may = "lacks" if checkout else "may lack"
        reasons.append(f"its source {may} the content of {count(len(lacking), 'LFS file')}")
    if _has_annexed_content(repo):
        reasons.append("it holds git-annex content")
    reasons += [f"it has {what}" for what in _worktrees_outside(repo, work.resolve())]
    # Worktrees whose folders are gone have left their commits and submodules in the repository.
    left = [private for private, path in worktrees.registered(repo).items() if not path.exists()]
    for private in left:
        reasons += [f"{private.name} left {w}" for w in _in_private_refs(repo.inside(private))]
    for private in [*left, *submodules.set_aside_in(repo).glob("*")]:
        reasons += [f"{private.name} left {what}" for what in in_submodules(repo, private)]
    for path in sorted(work.glob("*")):
        if re.fullmatch(r"\..+\.unfinished|\.DS_Store|\.spares", path.name):
            continue
        if path.is_symlink() or not path.is_dir():
            reasons.append(f"it holds {work.name}/{path.name}")
        elif worktrees.is_complete(path):
            reasons += [f"{path.name} holds {what}" for what in held_in(path)]
            if (path / ".git").is_dir() and not SandboxDir.of(work.parent, path.name).mark.exists():
                reasons.append(f"{path.name} is a repository of its own")
    return reasons


def in_submodules(repo: Git, private_dir: Path) -> list[str]:
    """What only the submodule repositories under a worktree's private directory hold."""
    inner = [repo.inside(path) for path in submodules.kept_in(private_dir)]
    copies = _users_submodules(repo) if inner else []
    found = (_in_inner_repository(one, "a submodule", private_dir, copies) for one in inner)
    return list(dict.fromkeys(what for reasons in found for what in reasons))


def lacking_content(repo: Git, *commits: str) -> set[str]:
    """The LFS content of these commits that only the rig is known to have."""
    if not lfs.is_used(repo):
        return set()
    if checkout := origin.checkout_of(repo):
        return lfs.lacking(repo, checkout, *commits)
    # A server cannot be asked. What the items started from has come from there.
    given = [*repo.refs("refs/gtd/start").values()]
    first = repo.attempt("merge-base", "--octopus", *given).text if given else ""
    return lfs.lacking(repo, None, *commits, f"^{first or 'refs/remotes/origin/HEAD'}")


def _in_other_refs(repo: Git, checkout: Git | None, tip: str) -> list[str]:
    """Tags, notes, and whatever else an agent or a tool has kept under refs/."""
    refs, reasons = repo.refs(), []
    if refs.pop("refs/stash", ""):
        reasons.append("it holds a stash")
    former = [origin.last_seen(repo), *repo.refs(origin.FORMER).values()]
    if not all(repo.contains(tip, old) or (checkout and checkout.has(old)) for old in former):
        reasons.append("it holds commits that its base once had, and its source has lost")
    not_work = ("refs/heads/", "refs/remotes/", "refs/prefetch/", "refs/gtd/")
    others = {ref: target for ref, target in refs.items() if not ref.startswith(not_work)}
    theirs = set(repo("ls-remote", "--refs", "origin").splitlines()) if others else set()
    for ref, target in others.items():
        if f"{target}\t{ref}" not in theirs:
            name = ref.replace("refs/tags/", "the tag ", 1)
            reasons.append(f"its source lacks {name}")
    return reasons
