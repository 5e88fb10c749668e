"""One daemon a town, whatever happens to the one before."""

import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from gtd.base import locks
from tests.support.town import BIN, PATIENCE, wait_for


def pids(town):
    return {row["address"]: row["pid"] for row in town.status()["agents"] if row["role"] != "dog"}


def only_daemon(town):
    """A fork of the daemon has the daemon's title for a moment, until it sets its own."""

    def found():
        titled = [p.pid for p in town.processes() if p.title.startswith("gtd: daemon")]
        return titled[0] if len(titled) == 1 else None

    return wait_for(found, "one daemon")


@pytest.mark.parametrize("end", ["kill", "freeze", "restart", "stop"])
def test_agents_keep_their_pids_across_daemons(town, end):
    item = town.up("shop").sling("mark started; await go; commit a; gtctl done")
    polecat = town.running(item)
    before, old = pids(town), town.status()["daemon"]["pid"]

    if end in ("kill", "freeze"):
        town.kill(old, signal.SIGKILL if end == "kill" else signal.SIGSTOP)
    else:
        town.run("daemon", end)
    if end in ("kill", "stop"):
        without = town.json("status", code=3)
        assert not without["daemon"]["running"]
        assert {row["address"]: row["pid"] for row in without["agents"]} == before
    town.up()

    assert only_daemon(town) == town.status()["daemon"]["pid"] != old
    assert pids(town) == before
    town.kill(polecat["pid"])
    town.allow("go")
    assert town.closed(item).outcome == "done"
    assert len(town.marked("started")) == 2


def test_work_finished_while_no_daemon_ran_is_not_done_again(town):
    item = town.up("shop").sling("mark started; await go; commit a; gtctl done; mark finished")
    town.running(item)
    town.kill(town.status()["daemon"]["pid"])
    town.allow("go")
    wait_for(lambda: town.marked("finished"))

    assert town.up().closed(item).outcome == "done"
    assert len(town.marked("started")) == 1


def test_work_goes_on_in_the_same_worktree_after_a_power_cut(town):
    item = town.up("shop").sling(
        "echo $GT_RUN >>notes; mark started; await go; git add notes; git commit -qm Notes"
    )
    first = town.running(item)
    wait_for(lambda: town.marked("started"))
    town.cut_power()
    index = town.git(first["cwd"], "rev-parse", "--path-format=absolute", "--git-path", "index")
    open(f"{index}.lock", "x").close()

    second = town.up().running(item, other_than=first)
    town.allow("go")

    assert second["cwd"] == first["cwd"]
    assert town.closed(item).outcome == "done"
    assert town.git(first["cwd"], "show", "HEAD:notes").split() == [first["run"], second["run"]]
    assert not town.events("incident")


def test_twenty_starts_at_once_give_one_daemon(town):
    town.run("init")

    def start(_):
        return subprocess.run([BIN / "gtd"], env=town.env, capture_output=True, timeout=PATIENCE)

    with ThreadPoolExecutor(20) as pool:
        ends = list(pool.map(start, range(20)))

    assert sorted(end.returncode for end in ends) == [0] + [1] * 19
    assert not any(b"Traceback" in end.stderr for end in ends)
    assert only_daemon(town) == town.json("daemon", "status")["pid"]
    assert len(town.events("daemon_started")) == 1


def test_several_ups_of_a_new_town_all_succeed(town):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: town.run("up"), range(4)))

    assert len(town.events("daemon_started")) == len(town.events("started", agent="deacon")) == 1


def test_a_stale_pid_file_and_socket_are_no_obstacle(town):
    """The pid in the file is a bystander's."""
    town.run("init")
    with subprocess.Popen(["sleep", "600"]) as bystander:
        try:
            town.paths.pid_file.write_text(f"{bystander.pid}\n")
            os.mknod(town.paths.socket, 0o140600)
            town.run("daemon", "stop", code=None)
            town.up()
            assert bystander.poll() is None
        finally:
            bystander.kill()
    assert town.paths.pid_file.read_text() == f"{town.status()['daemon']['pid']}\n"


def test_in_the_foreground_it_notifies_reloads_and_ends_cleanly(town):
    name = f"gtd-test-{os.urandom(8).hex()}"
    address = f"/tmp/{name}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(address)
        manager.settimeout(PATIENCE)
        env = town.env | {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "300000"}
        daemon = subprocess.Popen([BIN / "gtd", "--foreground"], env=env)
        try:
            assert [manager.recv(99) for _ in range(3)] == [b"READY=1", *[b"WATCHDOG=1"] * 2]
        finally:
            os.unlink(address)
    deacon = town.running("deacon")
    assert "NOTIFY_SOCKET" not in psutil.Process(deacon["pid"]).environ()

    daemon.send_signal(signal.SIGHUP)
    town.event("reloaded")
    daemon.terminate()

    assert daemon.wait(PATIENCE) == 0
    assert not town.paths.pid_file.exists()
    assert not town.paths.socket.exists()
    assert town.agent("deacon")["pid"] == deacon["pid"]


def test_down_ends_every_process_and_up_resumes(town):
    town.configure(restart={"stop_grace": "300ms"})
    town.up("shop")
    stubborn = town.sling("trap '' TERM HUP; setsid sleep 600 & mark a; await go; commit a")
    frozen = town.sling("mark b; await go; commit b")
    wait_for(lambda: town.marked("a") and town.marked("b"))
    town.kill(town.running(frozen)["keeper_pid"], signal.SIGSTOP)
    town.kill(town.status()["daemon"]["pid"])

    town.run("down")

    assert town.processes() == []
    assert not locks.is_held(town.paths.lock)
    town.allow("go")
    town.up()
    assert town.closed(stubborn).outcome == town.closed(frozen).outcome == "done"
