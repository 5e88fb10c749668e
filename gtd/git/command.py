"""Calling git: never interactive, never without a deadline."""

import os
import re
import time
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gtd.base.errors import GtdError
from gtd.host import commands
from gtd.town.paths import SandboxDir

# Set when we are called from a git hook; they would point git at another repository.
LOCATING_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
# By default git syncs neither new objects nor refs, so a power cut could undo a commit.
DURABLE = {"core.fsync": "all", "core.fsyncMethod": "fsync"}
# Whatever the user's own configuration says.
_SETTINGS = (
    *(f"{key}={value}" for key, value in DURABLE.items()),
    # The user's hooks are for the agent's commits, not for our bookkeeping.
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    # A fetch brings the real commits, whatever `git replace` shows in their place.
    "core.useReplaceRefs=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "safe.bareRepository=all",
    "submodule.recurse=false",
    "core.quotePath=false",
    "log.showSignature=false",
)
# On a full disk, git often leaves the cause out.
_MISHAP = re.compile(
    r"No space left on device|quota exceeded|write error|(couldn't|unable to|failed to) write"
    r"|was killed by SIG(KILL|PIPE)|died of signal 9"
    # What git says when one of its helpers is killed, such as a worker of a parallel checkout.
    r"|remote end hung up unexpectedly|checkout worker"
)
_HALF_REGISTERED_PAUSES = (0.05, 0.5)


class GitError(GtdError):
    def __init__(self, message: str, said: str = "") -> None:
        super().__init__(message)
        self.said = said

    @property
    def is_mishap(self) -> bool:
        """Whether git was killed or could not write. That says nothing about the next try."""
        return bool(_MISHAP.search(self.said))


class GitTimeoutError(GitError):
    pass


class Setting(NamedTuple):
    """One line of git's configuration. Its scope is "system", "global", "local" or "worktree"."""

    scope: str
    file: str
    key: str
    value: str


def _is_sandboxed(path: Path) -> bool:
    """A last guard. Inside a sandbox, its mark cannot be read."""
    workspaces = (p for p in (path, *path.parents) if p.parent.name == "work")
    return any(os.access(SandboxDir.of(p.parents[1], p.name).mark, os.R_OK) for p in workspaces)


class Git:
    """Git in one directory, which must itself be the repository or worktree."""

    def __init__(self, where: Path, timeout: float = 60.0, env: Mapping[str, str] = {}) -> None:
        self.where = where
        self.timeout, self._env = timeout, dict(env)
        self._dirs: dict[str, Path] = {}

    def at(self, where: Path) -> "Git":
        return Git(where, self.timeout)

    def having(self, **env: str) -> "Git":
        """The same git, with these variables in every call."""
        return Git(self.where, self.timeout, self._env | env)

    def inside(self, git_dir: Path) -> "Git":
        """Git in a repository's own directory, whether or not its work tree still exists."""
        return self.at(git_dir).having(GIT_DIR=str(git_dir), GIT_WORK_TREE=str(git_dir))

    def attempt(self, *args: str, stdin: bytes = b"", **env: str) -> commands.Outcome:
        if _is_sandboxed(self.where):
            raise GitError(f"{self.where} is a sandbox's, so git must not run there from outside")
        inherited = {k: v for k, v in os.environ.items() if k not in LOCATING_VARIABLES}
        unattended = {
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_ASKPASS": "",
            "GCM_INTERACTIVE": "never",
            "SSH_ASKPASS_REQUIRE": "never",
            "GIT_OPTIONAL_LOCKS": "0",
            "GIT_CEILING_DIRECTORIES": str(self.where.parent),
            "LC_ALL": "C",
        }
        argv = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), *args]
        env = inherited | unattended | self._env | env
        run = partial(commands.run, argv, self.timeout, cwd=self.where, env=env, stdin=stdin)
        outcome = run()
        # A fetch checks the HEAD of every worktree, also of one that is just being registered.
        for pause in _HALF_REGISTERED_PAUSES if "fetch" in args else ():
            if outcome.failure and b"bad object worktrees/" in outcome.err:
                time.sleep(pause)
                outcome = run()
        return outcome

    def output(self, *args: str, stdin: bytes = b"", **env: str) -> bytes:
        return self._checked(args, self.attempt(*args, stdin=stdin, **env), 0).out

    def __call__(self, *args: str, stdin: bytes = b"", **env: str) -> str:
        return self._checked(args, self.attempt(*args, stdin=stdin, **env), 0).text

    def succeeds(self, *args: str) -> bool:
        """Run a git command that answers yes by exit status 0, and no by 1."""
        return self._checked(args, self.attempt(*args), 0, 1).status == 0

    def find(self, *args: str) -> str:
        """Run a git command that looks something up; empty if it exits 1. Other failures raise."""
        return self._checked(args, self.attempt(*args), 0, 1).text

    def _checked(
        self, args: tuple[str, ...], ended: commands.Outcome, *ok: int
    ) -> commands.Outcome:
        name = next(word for word in args if word != "-c" and "=" not in word)
        if ended.failure.startswith("did not finish"):
            raise GitTimeoutError(f"git {name} {ended.failure} in {self.where}")
        if ended.status not in ok:
            raise GitError(f"git {name} in {self.where} {ended.complaint}", ended.complaint)
        return ended

    def commit(self, ref: str) -> str:
        """The commit that a ref names; empty if there is none."""
        return self.find("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")

    def merge_base(self, one: str, other: str) -> str:
        """The newest commit that both commits contain; empty if there is none."""
        return self.find("merge-base", one, other)

    def contains(self, ref: str, commit: str) -> bool:
        return self.succeeds("merge-base", "--is-ancestor", commit, ref)

    def has(self, commit: str) -> bool:
        """Whether the commit is here. A partial clone does not go and fetch it."""
        return bool(self.having(GIT_NO_LAZY_FETCH="1").commit(commit))

    def refs(self, *patterns: str) -> dict[str, str]:
        """The object that each matching ref names."""
        rows = self("for-each-ref", "--format=%(refname) %(objectname)", *patterns).split("\n")
        return {name: target for name, _, target in (row.partition(" ") for row in rows if row)}

    def private_dir(self) -> Path:
        """The directory that holds this worktree's HEAD, index and submodules."""
        return self._dir("--absolute-git-dir")

    def common_dir(self) -> Path:
        """The directory that holds what all worktrees of the repository share."""
        return self._dir("--git-common-dir")

    def _dir(self, option: str) -> Path:
        # A rig's repository is bare, so it is its own git directory, and git need not be asked.
        if self.where.name == ".repo.git" and not self._env:
            return self.where.resolve()
        if option not in self._dirs:
            self._dirs[option] = (self.where / self("rev-parse", option)).resolve()
        return self._dirs[option]

    def settings(self) -> list[Setting]:
        """The configuration that the user's git has here, in the order in which it is read."""
        fields = self("config", "--list", "-z", "--show-scope", "--show-origin").split("\0")
        found = []
        for scope, file, entry in zip(fields[::3], fields[1::3], fields[2::3], strict=False):
            key, has_value, value = entry.partition("\n")
            if scope != "command":
                found.append(Setting(scope, file, key, value if has_value else "true"))
        return found

    def version(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self("--version"))[:2]))
