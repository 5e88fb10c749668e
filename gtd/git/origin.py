"""A rig's origin, the user's repository: copying it, and following its base wherever that goes."""

import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

from gtd.base import files
from gtd.base.errors import GtdError, UsageError
from gtd.git.command import Git, GitError, GitTimeoutError

# The base as we last saw it. An agent's own `git fetch` moves origin's branches, but not this.
_SEEN = "refs/gtd/base"
# Earlier tips of the base, from which it did not move forward.
FORMER = "refs/gtd/former"
_SHA256_DIGITS = 64
_FETCH = (
    "-q",
    "--update-shallow",
    "--no-write-fetch-head",
    "--no-prune",
    "--no-recurse-submodules",
)


class BaseGoneError(GitError):
    """The source can be read, and has no such branch. `others` are those that it has."""

    def __init__(self, message: str, others: list[str]) -> None:
        super().__init__(message)
        self.others = others


class ReplacedError(GitError):
    """The source is another repository than the one that the rig was made from."""


def is_url(source: str) -> bool:
    return re.match(r"[A-Za-z][\w+.-]*://|[^/]+:", source) is not None and not Path(source).exists()


def without_secret(source: str) -> str:
    """A URL, or a text with URLs, as it may be shown and logged."""
    return re.sub(r"\b(https?://)[^/\s]*@", r"\1", source)


def folder_of(source: str) -> Path | None:
    """Where the source is on this machine; None for one that is elsewhere."""
    path = Path(unquote(source.removeprefix("file://")) if source.startswith("file://") else source)
    if not path.is_absolute():
        return None
    return path.parent if path.name == ".git" else path


def url_of(repo: Git) -> str:
    return repo.find("config", "remote.origin.url")


def checkout_of(repo: Git, source: str = "") -> Git | None:
    """The source, if it is a repository on this machine that can be read just now."""
    folder = folder_of(source or url_of(repo))
    with suppress(GitError):
        if folder and (checkout := repo.at(folder)).common_dir():
            return checkout
    return None


def upstream_of(checkout: Git) -> str:
    """The URL that the checkout itself was cloned from; empty if it has no remote."""
    remotes = checkout("remote").splitlines()
    if not remotes:
        return ""
    url = checkout("ls-remote", "--get-url", "--", "origin" if "origin" in remotes else remotes[0])
    return url if is_url(url) else str((checkout.where / url).resolve())


def branches_of(git: Git, source: str) -> dict[str, str]:
    """The head of each branch of the source. The likeliest bases come first."""
    listing = git("ls-remote", "--symref", "--", source, "HEAD", "refs/heads/*")
    heads = {
        name: head for head, name in re.findall(r"^([0-9a-f]+)\trefs/heads/(.+)$", listing, re.M)
    }
    current = re.findall(r"^ref: refs/heads/(.+)\tHEAD$", listing, re.M)
    return {name: heads[name] for name in (*current, "main", "master", *heads) if name in heads}


def checked_base(git: Git, source: str, base: str | None) -> tuple[str, str]:
    """The base that the user has named, or else the likeliest, with its head."""
    shown = without_secret(source)
    try:
        branches = branches_of(git, source)
    except GitTimeoutError:
        raise
    except GitError as error:
        hint = "Give the top folder of a repository, or its URL"
        if is_url(source):
            hint = "Check the URL; git must get in unasked, by a credential helper or ssh key"
        raise GtdError(
            f"{shown} is no git repository that can be read: git {gist(error)}\n{hint}."
        ) from None
    if not branches:
        raise GtdError(f"{shown} has no commit yet. Make a first commit there, then try again.")
    base = base or next(iter(branches))
    if base not in branches:
        names = ", ".join(sorted(branches)[:20])
        raise UsageError(f"{shown} has no branch {base!r}. Give --base one of: {names}")
    return base, branches[base]


def gist(error: GitError) -> str:
    """What git said about a source that it could not read, without its general advice."""
    return (error.said or str(error)).partition(" fatal: Could not read from remote repository.")[0]


def create(repo: Git, source: str, base: str | None) -> str:
    """Fill an empty directory with a copy of the source, and return the base branch."""
    base, head = checked_base(repo, source, base)
    options = [f"--object-format={'sha256' if len(head) == _SHA256_DIGITS else 'sha1'}"]
    if folder_of(source):
        options.append("--template=")  # The source's own hooks count, not those of a template.
    # With files, a killed git locks one branch. With reftable it would lock all the agents out.
    repo("init", "--quiet", "--bare", *options, GIT_DEFAULT_REF_FORMAT="files")
    repo("remote", "add", "--", "origin", source)
    fetch(repo, base)
    _name_base(repo, base)
    return base


def _name_base(repo: Git, base: str) -> None:
    repo("symbolic-ref", "HEAD", f"refs/heads/{base}")
    repo("symbolic-ref", "refs/remotes/origin/HEAD", f"refs/remotes/origin/{base}")


def repoint(repo: Git, source: str, base: str, *, unrelated_too: bool) -> None:
    """Follow another source or base. Unless it can be fetched, the repository stays as it was."""
    before, trial = last_seen(repo), "refs/gtd/trial"
    _fetch(repo, source, base, trial)
    tip = repo.commit(trial)
    repo("update-ref", "-d", trial)
    if not unrelated_too and _is_unrelated(repo, before, tip):
        raise UsageError(
            f"{base} in {without_secret(source)} has no commit in common with the rig. "
            f"If it is the right repository all the same, add: --base {shlex.quote(base)}"
        )
    _note_tip(repo, before, tip)
    repo("config", "--replace-all", "--", "remote.origin.url", source)
    # A branch `main` would be in the way of `main/next`.
    tracking = f"refs/remotes/origin/{base}"
    known = repo.refs("refs/remotes/origin")
    others = [r for r in known if r.startswith(f"{tracking}/") or tracking.startswith(f"{r}/")]
    repo("update-ref", "--stdin", stdin=os.fsencode("".join(f"delete {ref}\n" for ref in others)))
    repo("update-ref", tracking, tip)
    _name_base(repo, base)


def fetch(repo: Git, base: str) -> str:
    """Bring the base up to date, and return its tip."""
    before, tracking = last_seen(repo), f"refs/remotes/origin/{base}"
    try:
        _fetch(repo, "origin", base, tracking)
    except GitError as error:
        if "couldn't find remote ref" in str(error):
            _tip_in_source(repo, base)
        raise
    tip = repo.commit(tracking)
    if _is_replaced(repo, before, tip):
        repo("update-ref", tracking, before)
        raise ReplacedError(f"{base} has no commit in common with the rig")
    _note_tip(repo, before, tip)
    return tip


def fetch_other(repo: Git, branch: str) -> None:
    """Bring a branch up to date that is the base of some items only."""
    try:
        _fetch(repo, "origin", branch, f"refs/remotes/origin/{branch}")
    except GitError as error:
        if "couldn't find remote ref" in str(error):
            raise BaseGoneError(f"the source has no branch {branch}", []) from None
        raise


def look(repo: Git, base: str) -> tuple[Git, str]:
    """Learn what `fetch` would, and write nothing. Returns a git that sees the tip, and the tip.

    For a source that is elsewhere, that may only be the tip as it was last fetched.
    """
    before, tip = last_seen(repo), _tip_in_source(repo, base)
    view = repo if tip == before else _seeing_source(repo)
    if not view.has(tip):
        return repo, before
    if _is_replaced(view, before, tip):
        raise ReplacedError(f"{base} has no commit in common with the rig")
    return view, tip


@contextmanager
def previewing(repo: Git, base: str) -> Iterator[tuple[Git, str]]:
    """Like `look`, but for any source: what is fetched or made goes to a temporary folder."""
    tip, home = _tip_in_source(repo, base), repo.common_dir()
    with tempfile.TemporaryDirectory() as folder:
        view = _seeing_source(repo, home / "objects").having(GIT_OBJECT_DIRECTORY=folder)
        if not view.has(tip):
            # The list of a shallow history's ends changes too.
            if (home / "shallow").exists():
                shutil.copy(home / "shallow", folder)
            view = view.having(GIT_SHALLOW_FILE=f"{folder}/shallow")
            view("fetch", *_FETCH, "--no-tags", "--refmap=", "origin", f"refs/heads/{base}")
        yield view, tip


def _tip_in_source(repo: Git, base: str) -> str:
    branches = branches_of(repo, "origin")
    if base not in branches:
        raise BaseGoneError(f"the source has no branch {base}", list(branches))
    return branches[base]


def _fetch(repo: Git, source: str, base: str, into: str) -> None:
    # The caller is the only one to fetch, so these can only have been left by a killed git.
    for ref in (into, _SEEN):
        clear_ref_lock(repo, ref)
    if checkout := checkout_of(repo, "" if source == "origin" else source):
        _share_partial_clone(repo, checkout, base)
    repo("fetch", *_FETCH, "--", source, f"+refs/heads/{base}:{into}")


def clear_ref_lock(repo: Git, ref: str) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):  # With reftable, refs/heads is a file.
        (repo.where / f"{ref}.lock").unlink()


def is_partial_clone(repo: Git) -> bool:
    """Whether the rig's repository fetches missing objects from its source's upstream."""
    return bool(repo.find("config", "remote.upstream.promisor"))


def _share_partial_clone(repo: Git, checkout: Git, base: str) -> None:
    """A partial clone cannot serve a fetch. Take what it has, and get the rest where it would."""
    objects = checkout.common_dir() / "objects"
    if not any(objects.glob("pack/*.promisor")):
        return
    if upstream := upstream_of(checkout):
        for key, value in (("url", upstream), ("promisor", "true"), ("skipFetchAll", "true")):
            if repo.find("config", f"remote.upstream.{key}") != value:
                repo("config", "--", f"remote.upstream.{key}", value)
    if checkout.commit(f"refs/heads/{base}") == last_seen(repo):
        return
    # Where the history of a shallow clone ends, ours has to end too.
    ends, shallow = _lines(checkout.common_dir() / "shallow"), repo.common_dir() / "shallow"
    if ends and (new := set(ends).difference(repo("rev-list", "--all").split())):
        text = "".join(f"{commit}\n" for commit in sorted({*new, *_lines(shallow)}))
        files.replace(shallow, text.encode(), durable=True, mode=0o644)
    # A pack counts once its index is there, so that comes last.
    kinds = ("pack/*.pack", "pack/*.promisor", "pack/*.idx", "[0-9a-f][0-9a-f]/[0-9a-f]*")
    ours = repo.common_dir() / "objects"
    for path in (path for kind in kinds for path in objects.glob(kind)):
        share_file(path, ours / path.relative_to(objects))


def _lines(path: Path) -> list[str]:
    return path.read_text().split() if path.exists() else []


def share_file(source: Path, target: Path) -> None:
    """Give another repository a file that never changes, as `git clone` does on one machine."""
    if target.exists():
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        staged = target.with_name(f"tmp_{os.getpid()}")
        shutil.copy(source, staged)
        files.sync(staged)
        staged.rename(target)


def last_seen(repo: Git) -> str:
    return repo.commit(_SEEN) or repo.commit("refs/remotes/origin/HEAD")


def _note_tip(repo: Git, before: str, tip: str) -> None:
    updates = f"update {_SEEN} {tip}\n"
    if _is_rewritten(repo, before, tip):
        updates += f"update {FORMER}/{before} {before}\n"
    repo("update-ref", "--stdin", stdin=updates.encode())


def _is_rewritten(repo: Git, before: str, tip: str) -> bool:
    """Whether the base has lost commits on its way from `before` to `tip`."""
    if before in ("", tip):
        return False
    fork = repo.merge_base(before, tip)
    return fork != before if fork else _is_unrelated(repo, before, tip)


def _is_unrelated(repo: Git, before: str, tip: str) -> bool:
    """Whether two tips have no commit in common. A shallow history cannot tell."""
    if before in ("", tip) or repo.merge_base(before, tip):
        return False
    return repo("rev-parse", "--is-shallow-repository") == "false"


def _is_replaced(repo: Git, before: str, tip: str) -> bool:
    """A checkout that still has the old tip is the same repository, with its history rewritten."""
    if not _is_unrelated(repo, before, tip):
        return False
    checkout = checkout_of(repo)
    return not (checkout and checkout.has(before))


def on_dropped_commits(repo: Git, tip: str) -> list[str]:
    """The branches that hold commits which the base once had, and lacks at `tip`."""
    before, former = last_seen(repo), list(repo.refs(FORMER).values())
    if _is_rewritten(repo, before, tip):
        former.append(before)
    if not former:
        return []
    rows = repo("rev-list", "--parents", *former, f"^{tip}", "--").splitlines()
    parents = {commit: rest for commit, *rest in map(str.split, rows)}
    oldest = [f"--contains={c}" for c, rest in parents.items() if not parents.keys() & rest]
    found = repo.refs(*oldest, "refs/heads") if oldest else {}
    return [ref.removeprefix("refs/heads/") for ref in found]


def former_tips(repo: Git, base: str) -> tuple[str, ...]:
    """The tips from which the base has been rewound, also those that only an agent has fetched."""
    logged = repo.attempt("rev-list", "--walk-reflogs", "-200", f"refs/remotes/origin/{base}", "--")
    tip = last_seen(repo)
    others = {*logged.text.split(), *repo.refs(FORMER).values()} - {tip}
    found = repo("merge-base", "--independent", tip, *sorted(others)).split() if others else []
    return tuple(other for other in found if other != tip)


def forget_former_tips(repo: Git, tip: str) -> None:
    """Let go of the commits that the base has dropped, once no branch is built on any."""
    if (former := repo.refs(FORMER)) and not on_dropped_commits(repo, tip):
        repo("update-ref", "--stdin", stdin="".join(f"delete {ref}\n" for ref in former).encode())


def tip_in_files(folder: Path, branch: str) -> str:
    """A branch's head in a repository of the usual shape, read without git; else empty."""
    home, ref = folder / ".git" if (folder / ".git").is_dir() else folder, f"refs/heads/{branch}"
    with suppress(OSError):
        return os.fsdecode((home / ref).read_bytes()).strip()
    with suppress(OSError):
        before, found, _ = (home / "packed-refs").read_bytes().partition(os.fsencode(f" {ref}\n"))
        return os.fsdecode(before.rpartition(b"\n")[2]) if found else ""
    return ""


def _seeing_source(repo: Git, *also: Path) -> Git:
    """The rig's git, made to see the commits of a source on this machine without fetching them."""
    checkout, folders = checkout_of(repo), list(also)
    # The commits of a shallow clone name parents that are nowhere.
    if checkout and not (checkout.common_dir() / "shallow").exists():
        folders.append(checkout.common_dir() / "objects")
    quoted = ('"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"' for path in folders)
    return repo.having(GIT_ALTERNATE_OBJECT_DIRECTORIES=os.pathsep.join(quoted))
