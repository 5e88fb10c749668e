"""Giving a finished workspace's files to the next item, which spares it most of a checkout.

A spare has the tracked files of some commit, the caches that the user has named, and in `.git` an
index that was made from scratch. Nothing else of the finished item is left in it.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gtd.base import files
from gtd.git.command import Git

_PLAIN_INDEX = (
    *("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false"),
    *("-c", "core.untrackedCache=false", "-c", "core.ignoreStat=false"),
)


def folder_of(workspaces: Path) -> Path:
    return workspaces / ".spares"


def waiting(workspaces: Path, *, sandboxed: bool) -> Path:
    """What an agent has left in a sandbox goes only to another sandbox."""
    return folder_of(workspaces) / ("sandboxed" if sandboxed else "plain")


def scrub(tree: Git, caches: tuple[str, ...]) -> bool:
    """Turn a workspace with nothing unsaved into a spare. For a sandbox, this runs inside.

    False if it is unfit for that; it is then good only for deleting.
    """
    index = tree.private_dir() / "gtd-spare-index"
    index.unlink(missing_ok=True)
    git = tree.having(GIT_INDEX_FILE=str(index))
    git(*_PLAIN_INDEX, "read-tree", "HEAD")
    rows = (row.split("\t", 1) for row in git("ls-files", "--stage", "-z").split("\0") if row)
    modes = {path: about[:6] for about, path in rows}
    if "160000" in modes.values():
        return False
    named = [f":(glob){name.strip('/')}" for name in caches]
    listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    ignored = git(*listing, "--", *named, *(f"{n}/**" for n in named)) if named else ""
    kept = {name.rstrip("/") for name in ignored.split("\0") if _is_named(name, caches)}
    for path in list(_strays(tree.where, modes, kept)):
        files.remove_tree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    # This reads every file, so an edit that kept its size and time is found too.
    git.attempt(*_PLAIN_INDEX, "update-index", "-q", "--refresh")
    git(*_PLAIN_INDEX, "read-tree", "--reset", "-u", "HEAD")
    pointer, made = tree.where / ".git", index.read_bytes()
    stamp = index.stat()
    files.remove_tree(
        pointer
    ) if pointer.is_dir() and not pointer.is_symlink() else pointer.unlink()
    files.replace(pointer / "index", made, durable=True)
    # Git reads again each file that is as new as its index.
    os.utime(pointer / "index", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    return True


def _is_named(path: str, caches: tuple[str, ...]) -> bool:
    """Git may list an ignored folder above a cache, which holds more than that."""
    found = Path("/", path)
    return any(p.match(f"/{c.strip('/')}") for c in caches for p in (found, *found.parents))


def _strays(top: Path, modes: dict[str, str], kept: set[str]) -> Iterator[Path]:
    """All that a checkout would not have made. `git clean` overlooks pipes and inner `.git`s."""
    folders = {name.rpartition("/")[0] for name in (*modes, *kept)}
    folders = {str(p) for folder in folders for p in (Path(folder), *Path(folder).parents)}
    os.umask(mask := os.umask(0))
    usual = {"100644": stat.S_IFREG | 0o666 & ~mask, "100755": stat.S_IFREG | 0o777 & ~mask}
    pending = [""]
    while pending:
        with os.scandir(top / (folder := pending.pop())) as entries:
            for entry in entries:
                name, found = folder + entry.name, entry.stat(follow_symlinks=False)
                if name in folders and stat.S_ISDIR(found.st_mode):
                    os.chmod(entry.path, 0o777 & ~mask)
                    pending.append(f"{name}/")
                elif name not in kept and name != ".git":
                    is_usual = found.st_mode == usual.get(modes.get(name, ""))
                    # An edit to the attributes could hide itself, and others.
                    if not (is_usual and found.st_nlink == 1) or entry.name == ".gitattributes":
                        yield Path(entry.path)


def take(spares: Path, workspace: Path) -> bool:
    """Move a spare to a folder that is empty or missing. Of several takers, one gets each."""
    for spare in spares.glob("*"):
        with suppress(FileNotFoundError):
            spare.rename(workspace)
            return True
    return False


def take_for_worktree(spares: Path, tree: Git) -> None:
    """For a worktree that is registered, and has only its `.git` file."""
    pointer, private = tree.where / ".git", tree.private_dir()
    if not any(spares.glob("*")):
        return
    text = pointer.read_bytes()
    pointer.unlink()
    if take(spares, tree.where):
        shutil.move(pointer / "index", private / "index")
        pointer.rmdir()
    pointer.write_bytes(text)


def check_out(tree: Git) -> None:
    """Bring the files to HEAD, from none or from a spare's."""
    changed = ""
    if (tree.private_dir() / "index").exists():
        rules = (f":(glob)**/{name}" for name in (".gitattributes", ".gitignore"))
        changed = tree("diff-index", "--cached", "--name-only", "HEAD", "--", *rules)
    # What git writes depends on the attributes, also where the content is the same.
    if ".gitattributes" in changed:
        tree("read-tree", "--reset", "-u", tree("mktree"))
    tree("-c", "checkout.workers=0", "read-tree", "--reset", "-u", "HEAD")
    if ".gitignore" in changed:  # A cache may not be ignored here.
        tree("clean", "--quiet", "--force", "--force", "-d")
