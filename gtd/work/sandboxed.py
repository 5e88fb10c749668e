"""A sandboxed item's workspace: a repository of its own, which only a sandbox ever looks into."""

import os
import secrets
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from gtd.base import files, locks
from gtd.git import collecting, lfs, origin, repositories, spares, stand_in, unsaved, worktrees
from gtd.git.command import Git
from gtd.git.inheritance import config_text
from gtd.runtimes.contract import (
    RUN_DIR,
    Assignment,
    Launch,
    Sandboxing,
    find_program,
    role_named,
    runtime_of,
)
from gtd.sandbox import client, errand, running, toolchains
from gtd.sandbox.policy import Needs, Network, Policy, lay_out, make_folders, mirrored, policy_for
from gtd.sandbox.running import Start
from gtd.town import addresses, records
from gtd.town.paths import SandboxDir
from gtd.town.records import Value
from gtd.work import network
from gtd.work.network import RigNetwork
from gtd.work.workspace import Workspace

T = TypeVar("T")
# No step makes more slow calls of git than this.
_GIT_CALLS = 4
# For a step that only looks, on which a Witness or the operator may be waiting.
_LOOK_LIMIT = 60.0
_RUNS_OWN = (
    *("GT_ROLE", "GT_RIG", "GT_HOOK", "GT_BRANCH", "GT_PROMPT", "GT_STEP", "GT_STEP_TEXT"),
    *("GT_POLECAT", "GT_POLECAT_PATH"),
)


class _Readable(Value, frozen=True):
    """What git needs to read, as it was found when the workspace was last prepared."""

    paths: tuple[str, ...] = ()


class SandboxedWorkspace(Workspace):
    is_sandboxed = True

    @cached_property
    def folder(self) -> SandboxDir:
        return self.context.town.sandbox(self.rig.name, self.path.name)

    @cached_property
    def grant(self) -> RigNetwork:
        """For the commands that this process runs inside."""
        address, run = os.environ.get("GT_ROLE", ""), os.environ.get("GT_RUN", "")
        if addresses.rig_of(address) != self.rig.name:  # The operator, or the Mayor.
            address, run = addresses.witness(self.rig.name), ""
        role = None if run else self.settings.roles.polecat
        return RigNetwork(self.context.town, address, self.path.name, run, _new_token(), role)

    def _policy(self, token: str = "", further: Needs = Needs()) -> Policy:  # noqa: B008
        """With a token, it has a network."""
        town, role, folder = self.context.town, network.polecats_of(self.settings), self.folder
        policy = policy_for(town, self.settings.sandbox, folder, self.path, role.env)
        found = records.load_if_readable(folder.given / "readable.json", _Readable) or _Readable()
        gits = tuple(map(Path, found.paths))
        own = self.settings.roles.polecat.env
        usual = self.context.settings.role("polecat", self.rig.name)
        others = (role_named(self.context.settings, usual, name) for name in usual.fallback)
        keys = (key for each in (role, usual, *others) for key in runtime_of(each).key_variables)
        held_back = ("HOME", "PATH", *keys)
        env = {name: value for name, value in own.items() if name not in held_back}
        home = mirrored(gits, Path(role.env.get("HOME") or Path.home()))
        home[".gitconfig"] = config_text([("include.path", str(folder.given / "gitconfig"))])
        needs = policy.needs + Needs(gits, env=env | {"GIT_CONFIG_NOSYSTEM": "1"}, home=home)
        source = origin.folder_of(self.rig.source)
        policy = replace(policy, hidden=(*policy.hidden, *filter(None, [source])))
        if not token:
            return replace(policy, needs=replace(needs + further, secrets=()))
        services = tuple(network.hosts_of(self.settings).loopback_ports())
        way_out = Network(running.backend().proxy_port(), token, services)
        return replace(policy, needs=needs + Needs(env=way_out.env) + further, network=way_out)

    def _agents_policy(self, token: str) -> Policy:
        policy, role = self._policy(token), network.polecats_of(self.settings)
        runtime = runtime_of(role)
        program = find_program(runtime.program(role), role.env.get("PATH", os.defpath)) or ""
        home = Path(role.env.get("HOME") or Path.home())
        own = toolchains.program_files(Path(program), home) if os.path.isabs(program) else []
        needs = policy.needs + Needs(read=tuple(own)) + runtime.needs(role, policy)
        return replace(policy, needs=needs)

    def do(
        self,
        step: Callable[..., T],
        *arguments: object,
        lasts: float = 0.0,
        reads: Sequence[Path] = (),
    ) -> T:
        timeout = self.settings.git_timeout
        env = {name: os.environ[name] for name in _RUNS_OWN if name in os.environ}
        policy = self._policy(self.grant.token if lasts else "", Needs(tuple(reads), env=env))
        make_folders(self.folder)
        with running.starting(policy, errand.command(), self.grant if lasts else None) as start:
            limit = lasts + _GIT_CALLS * timeout if lasts else min(timeout, _LOOK_LIMIT)
            return errand.call(
                start, step, arguments, git_timeout=timeout, limit=limit, show=bool(lasts)
            )

    def shared_lock(self) -> Path | None:
        return None

    @cached_property
    def _stand_in(self) -> Git:
        """Made anew once in each process, with the rest of what the sandbox is given."""
        repo, given = self.repo, self.folder.given
        make_folders(self.folder)
        base = repositories.base_branch(repo, self.rig.base)
        made = stand_in.lay_out(repo, self._source, base, repositories.base_commit(repo, base))
        settings, named = stand_in.general_settings(repo, given / "sign")
        files.replace(given / "gitconfig", settings, durable=True)
        signer = shlex.join([*running.plain_python(client.__file__), "sign"])
        script = os.fsencode(f'#!/bin/sh\nexec {signer} "$@"\n')
        files.replace(given / "sign", script, durable=True, mode=0o700)
        outside = [path for path in named if not self.context.town.contains(str(path))]
        readable = dict.fromkeys(map(str, [*stand_in.borrowed(repo), *outside]))
        records.save(given / "readable.json", _Readable(tuple(readable)), durable=True)
        return made

    @property
    def _source(self) -> Path:
        return self.folder.given / "source"

    def provide(self, commit: str) -> None:
        stand_in.provide(self._stand_in, self.repo, self.repo.commit(commit))
        if worktrees.is_complete(self.path):
            self._with_fresh_home(stand_in.follow, str(self._source))

    def _with_fresh_home(self, step: Callable[..., T], *arguments: object) -> T:
        policy, timeout = self._policy(self.grant.token), self.settings.git_timeout
        lay_out(policy)
        with running.starting(policy, errand.command(), self.grant, fill_home=True) as start:
            limit = _GIT_CALLS * timeout
            return errand.call(start, step, arguments, git_timeout=timeout, limit=limit, show=False)

    def _scrub(self) -> bool:
        return self._with_fresh_home(stand_in.scrub, str(self._source), self.settings.reuse_caches)

    def create(self, head: str, alone: AbstractContextManager[None]) -> None:
        with worktrees.making(self.path):
            with alone:
                worktrees.forget(self.repo, self.path)
            files.replace(self.folder.mark, b"", durable=True)
            if not (self._spares and spares.take(self._spares, self.path)):
                self.path.mkdir()
            self._with_fresh_home(stand_in.clone, str(self._source), self.branch, head)

    def collect(self) -> None:
        if not worktrees.is_usable(self.path):
            return
        timeout, policy = self.settings.git_timeout, self._policy()
        make_folders(self.folder)
        variables = (f"{name}={value}" for name, value in _for_git(policy.needs.env).items())
        sandbox = ["env", "-i", *variables, *running.backend().command(policy)]
        collector = collecting.Collector(self.repo, self.path, sandbox)
        with locks.locked(self.context.town.named_lock("collect", self.rig.name), timeout):
            head = collector.branch(self.branch)
            if self.repo("ls-tree", head, ".gitmodules"):
                for inner in self.do(collecting.changed_submodules):
                    collector.submodule(inner)
                # The stand-in's submodules tell cleanup which commits are safe outside.
                stand_in.provide(self.repo.at(self._source), self.repo, head)

    def unsaved(self) -> list[str]:
        repo, lacking = self.repo, set[str]()
        head = repo.commit(f"refs/heads/{self.branch}")
        # Collecting brings the commits first, and may have ended before their content.
        if head and os.path.exists(self.path / ".git/lfs"):
            lacking = lfs.named_by(repo, head, "--not", "--remotes") - lfs.stored(repo)
        return self.do(unsaved.in_own_repository, self.branch, head, sorted(lacking))

    def clear_stale_locks(self) -> list[Path]:
        """No git can hold one: each ended with its sandbox."""
        if os.path.islink(self.path / ".git") or not any(worktrees.locks_below(self.path / ".git")):
            return []
        return list(map(Path, self.do(worktrees.clear_all_locks)))

    def launch(self, job: Assignment) -> Launch:
        token, town = _new_token(), self.context.town
        policy = self._agents_policy(token)
        role = self.settings.roles.polecat
        launch = super().launch(replace(job, sandbox=self.folder.path))
        needs = policy.needs + Needs(read=(town.bin,))
        policy = replace(policy, needs=needs, run=RUN_DIR)
        lay_out(policy)
        argv = running.command(policy, launch.program, launch.argv, fill_home=True)
        env = needs.env | {name: v for name, v in launch.env.items() if name not in role.env}
        sandbox = Sandboxing(str(self.folder.home), token, needs.secrets)
        return replace(launch, program=argv[0], argv=tuple(argv), env=env, sandbox=sandbox)

    @contextmanager
    def starting(self, argv: Sequence[str]) -> Iterator[Start]:
        """For the operator: a command that sees what an agent sees."""
        policy = self._agents_policy(self.grant.token)
        lay_out(policy)
        with running.starting(policy, argv, self.grant, fill_home=True) as start:
            yield start

    def remove(self) -> None:
        """Its home stays until it is pruned, since the agent's conversations are there."""
        super().remove()
        for path in (self.folder.temp, self.folder.given):
            files.remove_tree(path)
        self.folder.mark.unlink(missing_ok=True)


def _new_token() -> str:
    return secrets.token_hex(16)


def _for_git(env: dict[str, str]) -> dict[str, str]:
    """These go onto a command line, which other users can read."""
    return {name: env[name] for name in ("PATH", "HOME", "GIT_CONFIG_NOSYSTEM")}
