"""An item's folder on a worker. It is laid out as a town with one rig and one workspace, so the
keeper, the sandbox and `gtctl done` work there as they do at home.

    ~/.cache/gtd/TOWN/RIG/.repo.git   the base's history, which all the rig's items borrow
    ~/.cache/gtd/TOWN/RIG/ITEM/       an outpost
"""

import os
import shutil
import sys
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from gtd.base import files, locks
from gtd.base.errors import exit_on_error
from gtd.base.startup import set_title
from gtd.cluster import conversation
from gtd.cluster.curve import Uplink
from gtd.cluster.messages import File, Order, Pack
from gtd.context import Context, put_in_force, settings_in_force
from gtd.git import inheritance, snapshots, worktrees
from gtd.git.command import Git
from gtd.runs import recording
from gtd.runs.nomad.jobs import Ticket
from gtd.runs.record import saved_agents
from gtd.runtimes import builtin
from gtd.runtimes.contract import Assignment, Away, Launch, find_program, runtime_of
from gtd.town import records, rigs
from gtd.town.paths import Town, find_town
from gtd.town.records import Value
from gtd.town.settings import RoleSettings
from gtd.work import setting_up, workspace
from gtd.work.stages import prepare
from gtd.work.workspace import Workspace

# Another run may be fetching a long history.
_CACHE_WAIT = 3600.0
_TIPS_OFFERED = 20


class Stay(Value, frozen=True):
    """The outpost's last run."""

    ticket: Ticket
    away: Away
    base_commit: str
    # The last snapshot that the town has confirmed.
    saved: str
    is_new: bool = False
    is_set_up: bool = False
    # From the program's start until the town has confirmed its last snapshot.
    is_unsaved: bool = False
    # No other item's run tries to send that work home before this time.
    salvage_at: float = 0.0
    # Its item is closed, but it holds work that no snapshot carries.
    is_kept: bool = False


def rigs_folder(ticket: Ticket) -> Path:
    cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.path.realpath(cache), "gtd", ticket.town_id)


class Outpost:
    def __init__(self, root: Path) -> None:
        self.town, self.item = Town(root), root.name
        self._rig, self._stay = root.parent.name, root / "stay.json"
        self._cache = root.with_name(".repo.git")
        self.lock = root.with_name(".locks") / self.item

    @property
    def stay(self) -> Stay | None:
        return records.load(self._stay, Stay)

    def note(self, **changes: object) -> None:
        if stay := self.stay:
            records.save(self._stay, replace(stay, **changes), durable=True)

    @cached_property
    def context(self) -> Context:
        return Context(self.town, settings_in_force(self.town))

    def space(self, branch: str) -> Workspace:
        path = self.town.worktrees(self._rig) / self.item
        rig = rigs.get(self.town, self._rig)
        if self.context.settings.rig(self._rig).sandbox.enabled and not worktrees.is_complete(path):
            return workspace.sandboxed(self.context, rig, path, branch)
        return workspace.at(self.context, rig, path, branch)

    def end_leftovers(self) -> None:
        """End what a run that was killed here has left running."""
        if live := [agent for agent in saved_agents(self.town, []).values() if agent.live]:
            self.context.executor.stop(self.context.settings, live, "lost")

    def warn(self, text: str) -> None:
        self.context.events.emit("warning", "", f"on {os.environ['GT_WORKER']}, {text}")

    def stranded(self) -> list[str]:
        """For an outpost that is to go: what would be lost with it."""
        stay = self.stay
        space = self.space(stay.away.branch) if stay else None
        if not (stay and space and worktrees.is_complete(space.path)):
            return []
        space.do(snapshots.drop_edits, self.item, space.branch, stay.saved)
        return space.do(snapshots.left_behind, space.branch) + space.unsaved()

    def remove(self) -> None:
        self._stay.unlink(missing_ok=True)
        files.remove_tree(self.town.root)

    def receive(self, ticket: Ticket, order: Order, uplink: Uplink) -> Stay:
        """Bring the outpost to the state in which the item has left the town."""
        town, away, before = self.town, order.away, self.stay
        is_sandboxed = town.sandbox(self._rig, self.item).mark.exists()
        wants_sandbox, kept = order.settings.rig(self._rig).sandbox.enabled, None
        if before and (before.is_unsaved or is_sandboxed != wants_sandbox):
            if before.is_unsaved or self.stranded():
                kept = town.root.rename(town.root.with_name(f".kept-{before.ticket.run}"))
            before = None
        if before is None:
            files.remove_tree(town.root)
        self._lay_out(order)
        if kept:
            self.warn(f"an earlier run's work could not be sent home, and stays in {kept}")
        self._fill_cache(order, uplink)
        repo = self._repository(order)
        taken, arrived = (snapshots.ref_of(self.item, name) for name in ("taken", "arrived"))
        bundle = uplink.download("work", town.root / "work.bundle")
        snapshots.unpack(repo, bundle, f"+{taken}:{arrived}")
        space = self.space(away.branch)
        if not worktrees.is_complete(space.path):
            tip = snapshots.tip_of(repo, order.snapshot)
            repo("update-ref", f"refs/heads/{away.branch}", tip)
            space.provide(tip)
            space.create(tip, nullcontext())
        else:
            space.clear_stale_locks()
            space.provide(order.base_commit)
        expected = before.saved if before else ""
        found = space.do(snapshots.restore, self.item, away.branch, order.snapshot, expected)
        is_set_up = bool(before and before.is_set_up and found.before == order.snapshot)
        if before and not is_set_up:
            space.do(setting_up.forget_set_up)
        places = conversation.folders(space, away, "", town.root)
        for piece in order.conversation:
            conversation.write(places, piece)
        if order.is_trusted and not space.is_sandboxed:
            with locks.locked(self._cache.with_name(".trust"), _CACHE_WAIT):
                runtime_of(away.role).record_trust(away.role, repo.where)
        stay = Stay(
            replace(ticket, env={}), away, order.base_commit, order.snapshot, not before, is_set_up
        )
        records.save(self._stay, stay, durable=True)
        return stay

    def _lay_out(self, order: Order) -> None:
        town, settings = self.town, order.settings
        town.daemon.mkdir(0o700, parents=True, exist_ok=True)
        for earlier in (town.runs, town.agents, town.handoffs, copied := town.root / "copied"):
            files.remove_tree(earlier)
        town.events.unlink(missing_ok=True)
        _write_all(copied, order.copied)
        rig = replace(settings.rig(self._rig), copy_from=str(copied))
        put_in_force(town, replace(settings, rigs={self._rig: rig}))
        vars(self).pop("context", None)
        if not town.exists():
            records.save_shared(town.marker, {"type": "town"}, durable=False)
        if self._rig not in (known := rigs.read(town)) or known[self._rig].base != order.base:
            rigs.register(town, self._rig, "", order.base)
        recording.install_gtctl(town)
        if rig.sandbox.enabled:
            # All the rig's items on this machine share their package caches.
            shared, link = (
                town.root.with_name(".packages"),
                town.sandbox(self._rig, self.item).cache,
            )
            shared.mkdir(0o700, exist_ok=True)
            link.parent.mkdir(0o700, parents=True, exist_ok=True)
            with suppress(FileExistsError):
                link.symlink_to(shared)

    def _fill_cache(self, order: Order, uplink: Uplink) -> None:
        """A ref is made last, so one that is there proves its whole history."""
        cache = Git(self._cache, order.settings.rig(self._rig).git_timeout)
        ref = f"refs/gtd/base/{order.base_commit}"
        if (self._cache / ref).exists():
            return
        with locks.locked(self._cache.with_name(".fetching"), _CACHE_WAIT):
            if (self._cache / ref).exists():
                return
            _init(cache, order)
            newest = ("--sort=-committerdate", f"--count={_TIPS_OFFERED}", "--format=%(objectname)")
            known = cache("for-each-ref", *newest, "refs/gtd/base").split()
            if not any(
                cache.has(order.base_commit) and cache.contains(tip, order.base_commit)
                for tip in known
            ):
                uplink.call(Pack(tuple(known)), type(None))
                bundle = uplink.download("base", self._cache / "base.bundle")
                wanted = ("+refs/remotes/*:refs/remotes/*", "+refs/heads/*:refs/heads/*")
                snapshots.unpack(cache, bundle, *wanted, "+refs/tags/*:refs/tags/*")
            cache("update-ref", ref, order.base_commit)

    def _repository(self, order: Order) -> Git:
        home = self.town.root / self._rig / ".repo.git"
        repo = Git(home, order.settings.rig(self._rig).git_timeout)
        if not (home / "gtd/settings").exists():
            _init(repo, order)
            with (home / "config").open("ab") as config:
                config.write(inheritance.config_text([("include.path", "gtd/settings")]))
        worktrees.clear_locks_below(home / "refs")
        files.replace(home / "objects/info/alternates", bytes(self._cache / "objects") + b"\n")
        for name in ("hooks", "gtd/hooks", "info"):
            shutil.rmtree(home / name, ignore_errors=True)
        given = dict(order.git_files)
        ignored = b"\n".join(
            given.pop(name).content for name in ("ignore", "info/exclude") if name in given
        )
        _write_all(home, given | {"info/exclude": File(ignored, 0o600)})
        ours = [("core.fsync", "all"), ("core.logAllRefUpdates", "true"), ("gc.auto", "0")]
        files.replace(home / "gtd/settings", order.git_settings + inheritance.config_text(ours))
        tracking = f"refs/remotes/origin/{order.base}"
        files.replace(home / "HEAD", os.fsencode(f"ref: refs/heads/{order.base}\n"))
        files.replace(home / "refs/remotes/origin/HEAD", os.fsencode(f"ref: {tracking}\n"))
        files.replace(home / tracking, f"{order.base_commit}\n".encode())
        tags = repo.at(self._cache).refs("refs/tags")
        files.replace(
            home / "packed-refs", os.fsencode("".join(f"{v} {k}\n" for k, v in tags.items()))
        )
        return repo

    def _job(self, away: Away, space: Workspace) -> Assignment:
        cwd = self.town.root if away.stage else space.path
        env = away.job.env | {"GT_POLECAT_PATH": str(space.path)}
        return replace(away.job, cwd=str(cwd), env=env)

    def launch(self, away: Away) -> Launch:
        space = self.space(away.branch)
        if away.stage:
            return builtin.stage_run(away.stage, "finish", self._job(away, space))
        space.use_role(_with_own_program(away.role))
        return space.launch(self._job(away, space))

    def set_up_launch(self, stay: Stay) -> Launch | None:
        """None if there is nothing to do."""
        space = self.space(stay.away.branch)
        if stay.is_set_up or not (space.settings.setup or space.settings.copy):
            return None
        job = self._job(stay.away, space)
        job = replace(job, prompt="", env=space.settings.roles.polecat.env | job.env)
        return builtin.stage_run(__name__, "prepare", job)


def _init(repo: Git, order: Order) -> None:
    repo.where.mkdir(0o700, parents=True, exist_ok=True)
    worktrees.clear_locks_below(repo.where)
    options = ("--quiet", "--bare", "--template=", f"--object-format={order.object_format}")
    repo("init", *options, GIT_DEFAULT_REF_FORMAT="files")
    if shallow := order.git_files.get("shallow"):
        files.replace(repo.where / "shallow", shallow.content, durable=True)


def _write_all(top: Path, given: dict[str, File]) -> None:
    for name, file in given.items():
        files.replace(top / name, file.content, mode=file.mode)


def _with_own_program(role: RoleSettings) -> RoleSettings:
    """A program that is elsewhere on this machine is looked for by its name."""

    def here(program: str) -> str:
        found = find_program(program, role.env.get("PATH", os.environ.get("PATH", os.defpath)))
        return program if found else os.path.basename(program)

    commands = {
        name: (here(words[0]), *words[1:])
        for name in ("command", "resume_command")
        if (words := getattr(role, name))
    }
    return replace(role, program=here(role.program), **commands)


def set_up(address: str) -> None:
    """The rig's set-up, as a run of its own before the agent's."""
    set_title(f"prepare {address}")
    outpost = Outpost(find_town().root)
    stay = outpost.stay
    assert stay
    space = outpost.space(stay.away.branch)
    try:
        if warning := prepare.set_up(space, is_new=stay.is_new):
            outpost.warn(warning)
    except prepare.SetupError as error:
        repo = space.repo
        start = repo.commit(stay.away.start) if stay.away.start else ""
        trees = (f"{stay.saved}:files", f"{start or stay.base_commit}^{{tree}}")
        if len(set(repo("rev-parse", *trees).split())) == 1:
            raise
        # The agent's own edits may be the cause, and only the agent can mend those.
        print(f"gtd: warning: {error}", flush=True)
        outpost.warn(str(error))
    else:
        outpost.note(is_set_up=True)


if __name__ == "__main__":
    with exit_on_error("prepare"):
        set_up(sys.argv[1])
