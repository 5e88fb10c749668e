"""A town under a real `systemd --user`."""

import signal
from contextlib import closing
from pathlib import Path

from tests.support.systemd import give_variables
from tests.support.town import BIN, TestTown, is_running, wait_for

TASK = "commit a; mark started; await go; commit b; gtctl done"


def install(town):
    town.add_rig("shop")
    return town.json("service", "install")


def daemon_pid(town):
    daemon = town.status()["daemon"]
    return daemon["answering"] and daemon["pid"]


def test_agents_survive_restart_end_on_stop_and_go_on_after_start(town, systemd):
    unit = install(town)["id"]
    # Type=notify: a service is only ever "running" after the daemon's notice.
    assert (systemd.show(unit, "Type"), systemd.show(unit, "SubState")) == ("notify", "running")
    assert systemd.show(unit, "MainPID") == str(first := daemon_pid(town))
    item = town.sling(TASK)
    polecat = town.running(item)
    wait_for(lambda: town.marked("started"))

    systemd.ask("restart", unit)
    assert daemon_pid(town) not in (first, False)
    assert town.running(item)["pid"] == polecat["pid"]

    systemd.ask("stop", unit)
    wait_for(lambda: not town.processes(), "every process to end")
    assert town.run("service", "status", code=3)

    systemd.ask("start", unit)
    town.running(item, other_than=polecat)
    town.allow("go")
    assert town.closed(item).outcome == "done"
    assert town.commits(item) == ["Add b", "Add a", "Begin"]
    assert not town.events("ended", cause="crash")


def test_the_watchdog_replaces_a_frozen_daemon_and_only_a_frozen_one(town, systemd):
    unit = town.json("service", "install", "--dry-run")["id"]
    drop_in = town.home / f".config/systemd/user/{unit}.d/quick.conf"
    drop_in.parent.mkdir(parents=True)
    drop_in.write_text("[Service]\nWatchdogSec=6\nRestartSec=0\n")
    install(town)
    item = town.sling(TASK)
    polecat, frozen = town.running(item), daemon_pid(town)
    fed = systemd.show(unit, "WatchdogTimestampMonotonic")
    wait_for(lambda: systemd.show(unit, "WatchdogTimestampMonotonic") != fed, "a second notice")
    assert daemon_pid(town) == frozen

    town.kill(frozen, signal.SIGSTOP)
    wait_for(lambda: len(town.events("daemon_started")) > 1, "a new daemon")
    assert not is_running(frozen)
    assert systemd.show(unit, "NRestarts") == "1"
    assert town.running(item)["pid"] == polecat["pid"]
    assert [row["agent"] for row in town.json("report")["mishaps"]] == ["daemon"]


def test_gtctl_works_through_the_service(town, systemd):
    town.up("shop")
    item = town.sling(TASK)
    polecat = town.running(item)

    def under_the_service():
        return systemd.show(unit, "MainPID") == str(daemon_pid(town))

    unit = town.json("service", "install")["id"]
    assert under_the_service()
    town.run("daemon", "stop")
    assert systemd.show(unit, "ActiveState") == "inactive"
    town.run("daemon", "start")
    before = daemon_pid(town)
    town.run("daemon", "restart")
    assert under_the_service()
    assert daemon_pid(town) != before
    systemd.ask("reload", unit)
    assert town.events("reloaded")
    assert "daemon started" in town.run("daemon", "logs").stdout
    assert town.running(item)["pid"] == polecat["pid"]

    town.run("down")
    assert town.processes() == []
    assert systemd.show(unit, "ActiveState") == "inactive"
    town.run("up")
    assert under_the_service()
    polecat = town.running(item, other_than=polecat)

    removed = town.json("service", "uninstall")["removed"]
    assert len(removed) == 2
    assert list(town.home.rglob("gtd*.service")) == []
    assert systemd.show(unit, "LoadState") == "not-found"
    assert daemon_pid(town)
    assert town.running(item)["pid"] == polecat["pid"]


def test_the_work_comes_back_after_a_reboot_and_a_hold_stays(town, systemd):
    install(town)
    item, held = town.sling(TASK), town.sling("await never")
    polecat, stopped = town.running(item), town.running(held)["address"]
    town.run("stop", stopped)
    systemd.shut_down()
    assert town.processes() == []
    assert town.events("town_down")
    town.allow("go")
    systemd.boot()
    assert town.closed(item).outcome == "done"
    assert town.event("ended", run=polecat["run"])["cause"] == "shutdown"
    assert town.agent(stopped)["state"] == "stopped"


def test_two_towns_with_awkward_paths_side_by_side(town, systemd):
    name = 'my 100%h "$HOME" \\n café; x/town'
    with closing(TestTown(town.folder, name)) as odd:
        odd.env["XDG_RUNTIME_DIR"] = town.env["XDG_RUNTIME_DIR"]
        odd.env["PATH"] += ':/opt/50% "odd" $dir'
        units = [each.json("service", "install")["id"] for each in (town, odd)]
        assert units[0] != units[1]
        assert odd.json("status")["town"] == str(odd.root)
        assert "daemon started" in odd.paths.log.read_text()
        with closing(odd.context()) as context:
            assert context.daemon.environment()["PATH"].endswith(':/opt/50% "odd" $dir')
        first = daemon_pid(town)
        systemd.ask("stop", units[1])
        wait_for(lambda: not odd.processes(), "the second town to end")
        assert daemon_pid(town) == first


def test_credentials_reach_agents_by_the_file_and_are_in_no_unit(town, systemd):
    town.env["ANTHROPIC_API_KEY"] = "made-up-secret"
    row = install(town)
    assert "ANTHROPIC_API_KEY" in {p["name"]: p["detail"] for p in row["problems"]}["credentials"]
    assert not any("made-up-secret" in Path(path).read_text() for path in row["files"])

    give_variables(town, ANTHROPIC_API_KEY="made-up-secret")
    town.run("daemon", "restart")
    town.sling('mark seen "$ANTHROPIC_API_KEY $PATH"; gtctl done')
    key, path = wait_for(lambda: town.marked("seen"))[0].split(" ", 1)
    assert key == "made-up-secret"
    assert str(BIN) in path.split(":")
    row = town.json("service", "status")
    assert {problem["name"] for problem in row["problems"]} <= {"lingering"}
    assert (row["linger"] is False) == bool(row["problems"])

    Path(row["environment_file"]).chmod(0o644)
    assert "chmod 600" in town.run("service", "status", code=1).stdout


def test_broken_settings_at_a_restart_cost_no_agent_its_run(town, systemd):
    unit = install(town)["id"]
    item = town.sling(TASK)
    polecat, good = town.running(item), town.paths.config.read_text()
    town.paths.config.write_text("[daemon]\ntick = 3\n")
    systemd.ask("restart", unit, check=False)
    wait_for(lambda: town.paths.log.read_text().count("daemon.tick") > 1, "a second try")
    town.paths.config.write_text(good)
    wait_for(lambda: daemon_pid(town), "the daemon")
    assert town.running(item)["pid"] == polecat["pid"]
