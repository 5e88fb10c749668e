"""Writing down a new run: its folder, its spec for the keeper, and the agent's record."""

import os
import shlex
import shutil
import sys
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import asdict

from gtd import __version__
from gtd.base import files
from gtd.base.blanks import Blanks
from gtd.base.startup import python_command
from gtd.runs.record import Agent, Place, Processes, Run, saved_agents
from gtd.runtimes.contract import RUN_DIR, Launch, runtime_named
from gtd.sandbox import client
from gtd.town import addresses, paths, records
from gtd.town.paths import Town
from gtd.town.settings import Settings

_RESERVE = 1024 * 1024
_RECYCLED_AT_ONCE = 2
# A keeper reports progress at most this often, and at least ten times within a stall.
_PUSH_GAP = 2.0


def install_gtctl(town: Town) -> None:
    """Write the `gtctl` that agents find first, so that they get this release's."""
    inside = shlex.join([sys.executable, "-I", "-S", client.__file__, "gtctl"])
    script = (
        f'#!/bin/sh\n[ -z "$GT_AGENT_SOCKET" ] || exec {inside} "$@"\n'
        f'exec {shlex.join(python_command("gtctl"))} "$@"\n'
    ).encode()
    if not os.access(town.gtctl, os.X_OK) or town.gtctl.read_bytes() != script:
        files.replace(town.gtctl, script, mode=0o700)


def keep_reserve(town: Town) -> None:
    """Hold back some disk to give up when it is full, and blanks in case others take that too."""
    with suppress(OSError):
        if shutil.disk_usage(town.daemon).free > 8 * _RESERVE:
            Blanks(town.blanks).restock()
            if not town.reserve.exists():
                files.replace(town.reserve, bytes(_RESERVE))


def new_run(launch: Launch, now: float, wall: float) -> Run:
    return Run(
        id=f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime(wall))}-{os.urandom(4).hex()}",
        runtime=launch.runtime,
        cwd=launch.cwd,
        version=__version__,
        started=now,
        wall=wall,
        progress_at=now,
        changed_at=now,
        purpose=launch.purpose,
        item=launch.item,
        task=launch.task,
        resumed=launch.resumed,
        takes_nudges=launch.takes_nudges,
        sandboxed=launch.sandbox is not None,
        provider=launch.provider,
        place=Place() if launch.away else None,
    )


def record(town: Town, settings: Settings, agent: Agent, launch: Launch, **further: float) -> None:
    """Write the run's folder and the agent's record. That works on a full disk too.

    `further` is for the keeper: the agent's limit of `open_files`, and on a worker its `lease`.
    """
    for last_try in (False, True):
        with suppress(OSError):
            if last_try or not shutil.disk_usage(town.daemon).free:
                _make_room(town)
        try:
            _write(town, settings, agent, launch, further)
        except OSError as error:
            _discard(town, town.run(agent.run.id).path)
            if last_try or not files.is_disk_full(error):
                raise
        else:
            return


def _make_room(town: Town) -> None:
    """Give up the reserve, and the oldest ended runs if blanks are short."""
    town.reserve.unlink(missing_ok=True)
    if Blanks(town.blanks).are_short():
        current = {agent.run.id for agent in saved_agents(town, []).values()}
        ended = sorted(path for path in town.runs.glob("*") if path.name not in current)
        for folder in ended[:_RECYCLED_AT_ONCE]:
            _discard(town, folder)


def _discard(town: Town, folder: Path) -> None:
    with suppress(OSError):
        Blanks(town.blanks).recycle(folder)
    shutil.rmtree(folder, ignore_errors=True)


def _write(
    town: Town, settings: Settings, agent: Agent, launch: Launch, further: dict[str, float]
) -> None:
    folder, blanks = town.run(agent.run.id), Blanks(town.blanks)
    blanks.mkdir(folder.path)
    if agent.run.can.reports_status:
        blanks.mkdir(folder.spool)
    if launch.prompt:
        blanks.replace(folder.prompt, launch.prompt.encode())
    quiet = min(settings.witness.stall, settings.deacon.zombie_age)
    spec = {
        "town": str(town.root),
        "address": agent.address,
        "run": agent.run.id,
        "item": launch.item,
        "task": launch.task,
        "runtime": launch.runtime,
        "program": launch.program,
        "argv": [argument.replace(RUN_DIR, str(folder.path)) for argument in launch.argv],
        "cwd": launch.cwd,
        "env": _environment(town, agent, launch),
        **runtime_named(launch.runtime).keeper_spec(launch),
        "lock": str(town.life_lock(agent.address)),
        "record": str(town.record(agent.address)),
        "log_size": settings.logs.agent,
        "push_gap": min(_PUSH_GAP, quiet / 10),
        "stop_grace": settings.restart.stop_grace,
        "shared": settings.deacon.shared_servers,
        **further,
    }
    if launch.sandbox:
        spec["env"] = _environment(town, agent, launch) | {
            "GT_AGENT_SOCKET": str(folder.agent_socket)
        }
        spec["sandbox"] = asdict(launch.sandbox) | {
            "proxy": paths.socket_address(town, town.proxy_socket),
            "answer": python_command("gtctl.outside"),
        }
    if launch.away:
        spec["away"] = True
        records.save(folder.away, launch.away, durable=True)
        records.save(folder.processes, Processes())
    blanks.replace(folder.spec, records.encode(spec))
    if launch.away:
        for path in (folder.spec, folder.path, town.runs):
            files.sync(path)
    # The record comes last, because it makes the run current.
    # A run on a worker outlives a power cut here, so its record must too.
    if launch.away:
        records.save(town.record(agent.address), agent, durable=True)
    else:
        blanks.replace(town.record(agent.address), records.encode(agent))


def _environment(town: Town, agent: Agent, launch: Launch) -> dict[str, str]:
    """The variables to add to the daemon's own, which may hold credentials and are not stored."""
    folder = town.run(agent.run.id)
    search_path = launch.env.get("PATH") or os.environ.get("PATH", os.defpath)
    return {
        "TERM": "xterm-256color",
        "PAGER": "cat",
        "GIT_PAGER": "cat",
        "GIT_TERMINAL_PROMPT": "0",
        "GT_PROMPT": "",
        **launch.env,
        "PATH": os.pathsep.join(dict.fromkeys([str(town.bin), *search_path.split(os.pathsep)])),
        "PWD": launch.cwd,
        "GT_TOWN_ROOT": str(town.root),
        "GT_ROOT": str(town.root),
        "GT_ROLE": agent.address,
        "BD_ACTOR": agent.address,
        "GT_RIG": addresses.rig_of(agent.address),
        "GT_RUN": agent.run.id,
        "GT_RUN_DIR": str(folder.path),
        "GT_HOOK": launch.item,
        "GT_PROMPT_FILE": str(folder.prompt) if launch.prompt else "",
    }
