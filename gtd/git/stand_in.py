"""The stand-in for the source, which a sandboxed item has as its `origin`.

A sandbox sees neither the user's checkout nor the rig's repository, but for its objects. So it
gets a small read-only repository with what it may know: the base, tags, settings without secrets,
hooks and submodules. Inside, the item inherits from that as any item does from the checkout.
"""

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from gtd.base import files
from gtd.git import inheritance, origin, power_cuts, spares, submodules, worktrees
from gtd.git.command import Git, GitError

# Logins, keys, and ways to other machines. transcrypt's password is one of the repository's keys.
_WITHHELD = re.compile(
    r"(credential|sendemail|imap|gpg)\..*|user\.signingkey|(tag|push)\.gpgsign"
    r"|core\.(sshcommand|askpass|gitproxy)"
    r"|https?\.(.*\.)?(extraheader|cookiefile|proxy.*|ssl(key|cert).*)"
    r"|url\.(?!https?://).*|(?!transcrypt\.).*\.[\w-]*(token|password|secret|key)[\w-]*"
)
_LOGIN_IN_URL = re.compile(r"https?://[^/\s]*@")
_OF_RIG = ("hooks", "gtd/hooks", "info", *inheritance.KEY_FOLDERS)


def is_public(key: str, value: str) -> bool:
    return not (_WITHHELD.fullmatch(key) or _LOGIN_IN_URL.search(f"{key} {value}"))


def borrowed(repo: Git) -> list[Path]:
    """The folders of the rig that an item's repository reads, and must never write."""
    home = repo.common_dir()
    lenders = re.findall(r"^alternate: (/.*)", repo("count-objects", "-v"), re.M)
    return [home / "objects", home / "lfs/objects", *map(Path, lenders)]


def lay_out(repo: Git, where: Path, base: str, tip: str) -> Git:
    """Make or refresh the stand-in for the rig's source."""
    stand_in, home, rig_home = repo.at(where), where / ".git", repo.common_dir()
    checkout = origin.checkout_of(repo)
    home.mkdir(parents=True, exist_ok=True)
    worktrees.clear_locks_below(home)
    (home / "config").unlink(missing_ok=True)
    _init(stand_in, repo("rev-parse", "--show-object-format"))
    for name in _OF_RIG:
        shutil.rmtree(home / name, ignore_errors=True)
        if (rig_home / name).is_dir():
            shutil.copytree(rig_home / name, home / name, ignore_dangling_symlinks=True)
    (home / "shallow").unlink(missing_ok=True)
    _borrow(home, os.fsencode(rig_home / "objects") + b"\n", rig_home / "shallow")
    refs = {f"refs/heads/{base}": tip} | repo.refs("refs/tags")
    _write_refs(home, refs)
    files.replace(home / "HEAD", os.fsencode(f"ref: refs/heads/{base}\n"))
    with (home / "config").open("ab") as config:
        config.write(inheritance.config_text(_own_settings(repo, checkout, home)))
    inheritance.copy_untracked_hooks(stand_in, checkout)
    power_cuts.sync_git_dir(home)
    return stand_in


def _init(git: Git, hashes: str) -> None:
    options = ("--quiet", "--template=", f"--object-format={hashes}")
    git("init", *options, GIT_DEFAULT_REF_FORMAT="files")


def _borrow(home: Path, alternates: bytes, shallow: Path) -> None:
    files.replace(home / "objects/info/alternates", alternates, durable=True)
    if shallow.exists():
        known = (home / "shallow").read_bytes() if (home / "shallow").exists() else b""
        ends = sorted({*known.split(), *shallow.read_bytes().split()})
        files.replace(home / "shallow", b"".join(end + b"\n" for end in ends), durable=True)


def _write_refs(home: Path, refs: dict[str, str]) -> None:
    """In one file, as a repository may have thousands of tags."""
    rows = "".join(f"{target} {name}\n" for name, target in refs.items())
    files.replace(home / "packed-refs", os.fsencode(rows), durable=True)


def _own_settings(repo: Git, checkout: Git | None, home: Path) -> Iterator[tuple[str, str]]:
    for setting in repo.settings():
        key, value = setting.key, setting.value
        if key == "core.hookspath" and value == str(repo.common_dir() / "hooks"):
            yield key, str(home / "hooks")
        elif not inheritance.is_general(setting) and _passes(key, value):
            yield key, value
    # A submodule's relative URL starts from this one.
    if upstream := (origin.upstream_of(checkout) if checkout else "") or origin.url_of(repo):
        yield "remote.origin.url", origin.without_secret(upstream)
    for setting in checkout.settings() if checkout else ():
        if re.fullmatch(r"submodule\..+\.(url|update)", setting.key):
            yield setting.key, origin.without_secret(setting.value)


def _passes(key: str, value: str) -> bool:
    return is_public(key, value) and (inheritance.is_inherited(key) or key == "core.hookspath")


def portable(repo: Git) -> tuple[bytes, dict[str, Path]]:
    """For a worker: the settings that need no file or key of this machine; hooks and exclusions."""
    home = repo.common_dir()
    settings = [
        (s.key, s.value)
        for s in repo.settings()
        if _passes(s.key, s.value)
        and not (s.key == "commit.gpgsign" or inheritance.PATHS.fullmatch(s.key))
        and not any(_named_paths([(s.key, s.value)]))
    ]
    found = (path for name in ("hooks", "gtd/hooks", "info") for path in (home / name).rglob("*"))
    wanted = (path for path in found if path.is_file() and path.suffix != ".sample")
    named = {str(path.relative_to(home)): path for path in wanted if path.name != "refs"}
    usual = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config") / "git/ignore"
    ignored = Path(repo.find("config", "core.excludesFile") or usual).expanduser()
    return inheritance.config_text(settings), named | (
        {"ignore": ignored} if ignored.is_file() else {}
    )


def general_settings(repo: Git, signer: Path) -> tuple[bytes, list[Path]]:
    """The user's global settings as a file for the sandbox, and the paths that settings name."""
    settings = [s for s in repo.settings() if _passes(s.key, s.value)]
    config = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser() / "git"
    usual = {"core.excludesfile": config / "ignore", "core.attributesfile": config / "attributes"}
    general = [(key, str(path)) for key, path in usual.items() if path.is_file()]
    general += [(s.key, s.value) for s in settings if inheritance.is_general(s)]
    named = [*_named_paths([*general, *((s.key, s.value) for s in settings)])]
    return inheritance.config_text([*general, ("gpg.program", str(signer))]), named


def _named_paths(settings: Iterable[tuple[str, str]]) -> Iterator[Path]:
    for key, value in settings:
        words = [value] if key == "core.hookspath" or inheritance.PATHS.fullmatch(key) else []
        if inheritance.COMMANDS.fullmatch(key):
            with suppress(ValueError):
                words = shlex.split(value)
        for path in (Path(os.path.expanduser(word)) for word in words):
            if path.is_absolute() and (path.is_file() or key == "core.hookspath"):
                yield path


def provide(stand_in: Git, repo: Git, commit: str) -> None:
    """Have all that a checkout of the commit needs: a sandbox cannot fetch what is missing."""
    if origin.is_partial_clone(repo):
        # A partial clone fetches whatever this reads.
        repo.attempt("diff", "--shortstat", repo("mktree"), commit, "--")
    _provide_submodules(stand_in, commit, origin.checkout_of(repo), repo)


def _provide_submodules(parent: Git, commit: str, checkout: Git | None, repo: Git) -> None:
    for submodule in submodules.declared(parent, commit):
        pinned = parent.find("rev-parse", "-q", "--verify", f"{commit}:{submodule.path}")
        original = checkout and submodules.counterpart(checkout, submodule)
        if not (pinned and (holder := submodules.holder_of(pinned, _holders(original, repo)))):
            continue  # The sandbox then tries its URL.
        with suppress(GitError):  # A partial clone serves no fetch.
            url = origin.without_secret(holder.find("config", "remote.origin.url"))
            ours = submodules.counterpart(parent, submodule) or submodules.seed(
                parent, submodule, url or submodule.url, holder, pinned
            )
            submodules.bring(ours, holder, pinned, f"refs/remotes/gtd/{pinned}")
            inheritance.inherit(ours, original, is_public)
            _provide_submodules(ours, pinned, original, repo)


def _holders(original: Git | None, repo: Git) -> Iterator[Git | None]:
    yield original
    yield from submodules.of_rig(repo)


# The rest runs inside the sandbox.


def clone(tree: Git, source: str, branch: str, head: str) -> None:
    """Make the item's repository in its folder, empty or a spare, and check its branch out."""
    stand_in = tree.at(Path(source))
    _init(tree, stand_in("rev-parse", "--show-object-format"))
    _write_refs(tree.where / ".git", stand_in.refs("refs/tags"))
    tree("remote", "add", "--", "origin", source)
    tree("symbolic-ref", "HEAD", f"refs/heads/{branch}")
    follow(tree, source)
    tree("update-ref", "-m", "branch: Created", f"refs/heads/{branch}", head)
    spares.check_out(tree)


def follow(tree: Git, source: str) -> None:
    """Bring the item's repository up to date with the stand-in."""
    stand_in, theirs = tree.at(Path(source)), Path(source, ".git")
    _borrow(
        tree.common_dir(), (theirs / "objects/info/alternates").read_bytes(), theirs / "shallow"
    )
    tracking = f"refs/remotes/origin/{stand_in('symbolic-ref', '--short', 'HEAD')}"
    tree("update-ref", tracking, stand_in.commit("HEAD"))
    tree("symbolic-ref", "refs/remotes/origin/HEAD", tracking)
    inheritance.inherit(tree, stand_in)
    power_cuts.sync_git_dir(tree.common_dir())


def scrub(tree: Git, source: str, caches: tuple[str, ...]) -> bool:
    """Make a spare of the base, in a new repository: the agent's settings could hide its edits."""
    stand_in, tree = tree.at(Path(source)), tree.having(XDG_CONFIG_HOME=source)
    files.remove_tree(tree.where / ".git")
    _init(tree, stand_in("rev-parse", "--show-object-format"))
    follow(tree, source)
    tree("update-ref", "--no-deref", "HEAD", stand_in.commit("HEAD"))
    return spares.scrub(tree, caches)
