"""The daemon itself: it ticks, routes and records runs. All health policy is the watchers'."""

import os
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress

import zmq

from gtd import __version__
from gtd.alerts import courier
from gtd.alerts.incidents import Alert, Incidents
from gtd.base import marks
from gtd.base.errors import GtdError, RefusedError
from gtd.base.files import older, read_capped
from gtd.base.loop import Children, Loop
from gtd.base.startup import python_command
from gtd.context import Context, activate_settings
from gtd.daemon.registry import RunRegistry, take_ack, take_heartbeat, take_nudge, take_patrol
from gtd.daemon.web import WebWatch
from gtd.host.commands import describe_status
from gtd.runs import admission, health, recording, usage
from gtd.runs.record import Agent, Fleet, SavedClock, saved_agents, saved_clock
from gtd.town import addresses, paths, records
from gtd.town.paths import Town
from gtd.town.units import duration, rfc3339
from gtd.wire import messages

# Up to this size a message still gets an error back; past it, the sender is cut off.
_HARD_LIMIT = 4 * messages.MAX_REQUEST
_WATCHERS = ("deacon", "witness", "refinery")
_BATCH = 64
_FAILURES_TO_ALERT = 3
# When the Deacon dies, a Boot that looked before its death gets this long to finish.
_OUTDATED_PATIENCE = 0.4
_LOG_SIZE = 1024 * 1024
_HEARTBEAT = "Heartbeat. Run `gtctl deacon patrol`, deal with what it reports, then end your turn."


class Router:
    """Only the holder of the town's lock may make a router: ZeroMQ replaces a live socket."""

    def __init__(self, town: Town) -> None:
        self._town = town
        self._context = zmq.Context()
        self._socket: zmq.Socket[bytes] = self._context.socket(zmq.ROUTER)
        for option, value in (
            (zmq.LINGER, 0),
            (zmq.ROUTER_MANDATORY, 1),
            (zmq.ROUTER_HANDOVER, 1),
            (zmq.MAXMSGSIZE, _HARD_LIMIT),
            (zmq.SNDHWM, 64),
            (zmq.RCVHWM, 8),
            (zmq.BACKLOG, 1024),
        ):
            self._socket.setsockopt(option, value)
        self._bind()

    def _bind(self) -> None:
        self._socket.bind(f"ipc://{paths.socket_address(self._town, self._town.socket)}")
        self._file = self._town.socket.stat()

    def restore(self) -> None:
        """Listen anew if the socket's file was removed or replaced. Connections are kept."""
        # This makes the short link again, by which the watchers reconnect.
        paths.socket_address(self._town, self._town.socket)
        with suppress(FileNotFoundError):
            if os.path.samestat(self._town.socket.stat(), self._file):
                return
        with suppress(zmq.ZMQError):  # The disk is full.
            self._bind()

    def fileno(self) -> int:
        return self._socket.fileno()

    def has_input(self) -> bool:
        """Whether a request waits. Ask before every sleep: the descriptor signals only edges."""
        return bool(int(self._socket.getsockopt(zmq.EVENTS)) & zmq.POLLIN)

    def serve(
        self, answer: Callable[[bytes], messages.Reply], on_connect: Callable[[str], None]
    ) -> None:
        """Answer the requests that wait. `on_connect` gets the run of a watcher that connects."""
        for _ in range(_BATCH):
            if not self.has_input():
                return
            *envelope, body = self._socket.recv_multipart(zmq.NOBLOCK)
            # An empty message announces a watcher that has connected; plain clients have no name.
            if not body and envelope[0][:1] != b"\0":
                on_connect(envelope[0].decode(errors="replace"))
            else:
                delimiter = [b""] if envelope[1:] == [b""] else []
                self._send([envelope[0], *delimiter], answer(body))

    def send(self, run: str, message: messages.Message) -> bool:
        return self._send([run.encode()], message)

    def _send(self, envelope: list[bytes], message: messages.Message) -> bool:
        """Send without blocking. A peer that is gone, or does not read, misses the message."""
        try:
            self._socket.send_multipart([*envelope, messages.encode(message)], zmq.NOBLOCK)
        except zmq.ZMQError:
            return False
        return True

    def close(self) -> None:
        self._context.destroy(0)
        self._town.socket.unlink(missing_ok=True)


class BootRunner:
    """Runs one Boot at a time, with a deadline, and raises an alert if Boot keeps failing."""

    def __init__(self, loop: Loop, children: Children, context: Callable[[], Context]) -> None:
        self._loop = loop
        self._children = children
        self._context = context
        self._pid: int | None = None
        self._started = 0.0
        self._again = False
        self._outdated = False
        self._failures = 0
        self._alerts: list[Alert] | None = None

    def run(self) -> None:
        if self._pid is not None:
            self._again = True
            return
        self._again = self._outdated = False
        self._started = self._loop.now
        argv = python_command("gtd.roles.boot")
        self._pid = self._children.spawn(argv, self._ended, self._context().settings.boot.timeout)

    def hurry(self) -> None:
        """Kill a running Boot soon, so that the next can take a fresh look. Boot keeps no state."""
        if self._pid is not None:
            self._loop.after("outdated boot", _OUTDATED_PATIENCE, self._kill_outdated)

    def _kill_outdated(self) -> None:
        if self._pid is not None:
            self._outdated = True
            self._children.signal(self._pid, signal.SIGKILL)

    def _ended(self, status: int) -> None:
        self._pid = None
        self._loop.cancel("outdated boot")
        if status == 0:
            self._failures = 0
            self._alert([])
        elif not self._outdated:
            self._failed(status)
        if self._again:
            self.run()

    def _failed(self, status: int) -> None:
        context = self._context()
        self._failures += 1
        timeout = context.settings.boot.timeout
        overran = self._loop.now - self._started >= timeout
        reason = (
            f"Boot ran over {duration(timeout)} and was killed"
            if overran
            else f"Boot {describe_status(status)}"
        )
        context.events.emit("boot_failed", "boot", reason)
        if self._failures < _FAILURES_TO_ALERT:
            # A dead Deacon may be waiting for Boot, and must not wait a whole tick.
            self._again = True
        else:
            said = f"Boot keeps failing, so nobody watches the Deacon: {reason}"
            self._alert([Alert("boot:failing", "critical", said, "gtctl daemon logs", "boot")])

    def _alert(self, alerts: list[Alert]) -> None:
        context = self._context()
        if alerts != self._alerts and Incidents(context).reconcile("daemon", alerts):
            self._children.spawn(
                courier.command(), lambda _: None, 2 * context.settings.notify.timeout
            )
        self._alerts = alerts


class Server:
    def __init__(
        self, context: Context, loop: Loop, children: Children, router: Router, open_files: int
    ) -> None:
        agents = saved_agents(context.town)
        clock = saved_clock(context.town, agents)
        loop.start_at(clock.now, self.wake_all)
        self.loop, self.children, self.router = loop, children, router
        self.registry = RunRegistry(
            context, loop, children, agents, open_files, self.wake, self._tell
        )
        self.registry.active_at = clock.active_at
        self._boot = BootRunner(loop, children, lambda: self.context)
        self._web = WebWatch(loop, children, lambda: self.context)
        self._started_wall = context.clock.wall()
        self.settings_copy = read_capped(context.town.settings)

    @property
    def context(self) -> Context:
        return self.registry.context

    def begin(self) -> None:
        self.loop.watch(self.router.fileno(), self._serve_requests)
        self._tick()
        self.registry.adopt_all()
        self.loop.after("web", 0.0, self._web.ensure)
        for agent in self.registry.agents.values():
            watcher = agent.run.can.uses_control_socket and agent.role in _WATCHERS
            if watcher and agent.live and agent.run.version != __version__:
                reason = f"upgraded from {agent.run.version} to {__version__}"
                self.registry.stop(
                    messages.StopRun(agent.address, agent.run.id, "obsolete", reason)
                )

    def run_once(self) -> None:
        self._serve_requests()
        self.loop.run_once(wait=not self.router.has_input())

    def end(self) -> None:
        self.router.close()
        self.children.end_all()
        self._save()

    def reload(self) -> None:
        """Put gtd.toml in force. Bad settings raise, and leave the old settings in force."""
        town = self.context.town
        try:
            self.registry.context = self.context.with_settings(activate_settings(town))
        except GtdError as error:
            self.context.events.emit("reload_failed", "daemon", str(error))
            raise
        self.settings_copy = read_capped(town.settings)
        self.context.events.emit("reloaded", "daemon", f"read {town.config}")
        self.registry.keepers.use_settings(self.context.settings)
        self.loop.after("web", 0.0, self._web.ensure)
        self.wake(None, 0.0)
        self.wake_all()

    def _tick(self) -> None:
        self.loop.after("tick", self.context.settings.daemon.tick, self._tick)
        self.loop.after("chores", self.context.settings.daemon.tick, self._housekeeping)
        self._boot.run()
        self._heartbeat(changed=False)

    def _housekeeping(self) -> None:
        """Runs once a tick, on its own timer, so that a tick brought forward is not slowed."""
        time.tzset()  # Days of tokens follow the machine's time zone, as the watchers do.
        self.registry.ping_keepers()
        self.registry.proxy.ping()
        self._web.ping()
        self._save()
        town = self.context.town
        recording.keep_reserve(town)
        marks.prune(town.root, self.context.clock.wall())
        with suppress(OSError):
            # Our children write to this file too, so it is copied and cut rather than renamed.
            if town.log.stat().st_size > _LOG_SIZE:
                older(town.log).write_bytes(town.log.read_bytes()[-_LOG_SIZE:])
                os.truncate(town.log, 0)

    def _save(self) -> None:
        self.registry.save_all()
        with suppress(OSError):
            records.save(
                self.context.town.clock, SavedClock(self.loop.now, self.registry.active_at)
            )

    def wake(self, watcher: str | None, after: float) -> None:
        """Have a watcher look at things. None is Boot: the next tick comes early."""
        if watcher is None:
            deacon = self.registry.agents.get(addresses.DEACON)
            if after == 0 and deacon and not deacon.live:
                self._boot.hurry()
            self.loop.after("tick", after, self._tick)
        else:
            self.loop.after(("look", watcher), after, lambda: self._look(watcher))

    def wake_all(self) -> None:
        for agent in self.registry.agents.values():
            if agent.role in _WATCHERS:
                self.wake(agent.address, 0.0)

    def _look(self, watcher: str) -> None:
        if watcher == addresses.DEACON:
            self._heartbeat(changed=True)
        elif agent := self.registry.agents.get(watcher):
            self._tell(agent, messages.Look(watcher))

    def _heartbeat(self, *, changed: bool) -> None:
        deacon = self.registry.agents.get(addresses.DEACON)
        if deacon is None or not deacon.live:
            return
        run, now = deacon.run, self.loop.now
        if run.can.uses_control_socket:
            take_heartbeat(run, now)
            self._tell(deacon, messages.Heartbeat(self._fleet(messages.GetFleet()), changed))
        elif any(nudge.kind == "heartbeat" for nudge in health.queued_nudges(run)):
            # Other progress may have counted as its answer; it is owed again until it is delivered.
            take_heartbeat(run, now)
        else:
            # An early tick is often caused by the Deacon's own turn, and must not start another.
            recent = any(
                n.kind == "heartbeat" and now - n.at < 0.9 * self.context.settings.daemon.tick
                for n in run.nudges
            )
            if changed or not (recent or now - run.started < self.context.settings.daemon.tick):
                take_heartbeat(run, now)
                beat = messages.NudgeRun(
                    deacon.address, run.id, f"heartbeat-{now}", "heartbeat", _HEARTBEAT
                )
                take_nudge(run, beat, now)
                self.registry.nudges.deliver(deacon)

    def _tell(self, agent: Agent, message: messages.Message) -> bool:
        return agent.live and self.router.send(agent.run.id, message)

    def _on_connect(self, run: str) -> None:
        """Wake a watcher that has just connected: whatever was sent to it before is lost."""
        for agent in self.registry.agents.values():
            if agent.run.id == run and agent.live:
                self.registry.nudges.deliver(agent)
                self.wake(agent.address, 0.0)

    def _fleet(self, request: messages.GetFleet) -> Fleet:
        registry, now, wall = self.registry, self.loop.now, self.context.clock.wall()
        agents = registry.agents
        if request.address is not None:
            agents = {request.address: agents[request.address]} if request.address in agents else {}
        elif request.rig is not None:
            prefix = f"{request.rig}/"
            agents = {
                a: agent
                for a, agent in agents.items()
                if a.startswith(prefix) or a == addresses.DEACON
            }
        reporting = [a for a in registry.agents.values() if a.run.evidence.facts and a.live]
        hit = {limit: None for a in reporting if (limit := health.limit_of(a.run, wall))}
        limits = self.context.settings.limits
        counted = reporting if request.rig and (limits.day_tokens or limits.day_cost) else []
        return Fleet(
            now,
            wall,
            agents,
            pid=os.getpid(),
            version=__version__,
            started_wall=self._started_wall,
            next_tick=self.loop.due_at("tick") or now,
            active_at=now if registry.live_polecats else registry.active_at,
            on_workers_at=registry.last_on_workers(),
            slots_used=admission.slots_used(
                registry.live_polecats.values(), now, self.context.settings
            ),
            shares=admission.shares(registry.agents.values(), now, self.context.settings)
            if request.address is None
            else (),
            limits=tuple(hit),
            limited=next((limit.cause for limit in hit), ""),
            live_spends=tuple(spend for agent in counted for spend in usage.spends_of(agent)),
            search_path=os.environ.get("PATH", os.defpath),
        )

    def _serve_requests(self) -> None:
        self.router.serve(self._reply_to, self._on_connect)

    def _reply_to(self, body: bytes) -> messages.Reply:
        try:
            return messages.Reply(self._handle(messages.decode_request(body)))
        except GtdError as error:
            return messages.Reply(
                None, str(error), error.exit_code, isinstance(error, RefusedError)
            )
        except OSError as error:
            return messages.Reply(None, f"the daemon cannot do that: {error}. See: gtctl doctor")
        except Exception as error:
            with suppress(OSError):
                traceback.print_exc()
            return messages.Reply(None, f"the daemon failed: {error!r}. See: gtctl daemon logs")

    def _handle(self, request: messages.Request) -> object:
        match request:
            case messages.GetFleet():
                return self._fleet(request)
            case messages.Start():
                return self.registry.start(request)
            case messages.StopRun():
                self.registry.stop(request)
            case messages.NudgeRun():
                self._nudge(request)
            case messages.Told():
                self.registry.current(request.address, request.run).run.told = request.findings
            case messages.Interrupt():
                self._interrupt(request)
            case messages.Retire():
                agent = self.registry.current(request.address, request.run, live=False)
                agent.retired = True
                self.registry.save(agent)
            case messages.Look():
                self.wake(addresses.parse(request.address), request.after)
            case messages.Tick():
                self.wake(None, request.after)
            case messages.Reload():
                self.reload()
            case messages.GetEnvironment():
                # A variable need not be UTF-8, so each byte travels as one character.
                return [b"=".join(pair).decode("latin-1") for pair in os.environb.items()]
            case messages.Ack():
                agent = self.registry.current(request.address, request.run)
                take_ack(agent.run, request, self.loop.now)
                self.registry.nudges.confirm(agent, request.nudge)
            case messages.Patrolled():
                self._patrolled(request)
        return None

    def _nudge(self, request: messages.NudgeRun) -> None:
        agent = self.registry.current(request.address, request.run)
        if (
            request.kind in ("operator", "mail")
            and len(health.queued_nudges(agent.run)) >= health.MAX_QUEUED_NUDGES
        ):
            raise RefusedError(
                f"{health.MAX_QUEUED_NUDGES} nudges wait for {agent.address} already. "
                f"See why: gtctl why {agent.address}"
            )
        if take_nudge(agent.run, request, self.loop.now):
            details = {"run": request.run, "item": agent.run.item, "kind": request.kind}
            self.context.events.emit("nudged", agent.address, request.text, **details)
            self.registry.nudges.deliver(agent)
        self.registry.save(agent)

    def _interrupt(self, request: messages.Interrupt) -> None:
        agent = self.registry.current(request.address, request.run)
        agent.run.interrupted_at = self.loop.now
        self.context.events.emit("interrupted", agent.address, request.reason, run=request.run)
        if agent.run.can.uses_control_socket:
            self.registry.keepers.send(agent, {"op": "interrupt"})
            self.registry.save(agent)
        else:
            text = f"Boot interrupted you: {request.reason}. Run `gtctl deacon patrol`."
            name = f"interrupt-{self.loop.now}"
            self._nudge(
                messages.NudgeRun(agent.address, request.run, name, "stall", text[:1000], True)
            )

    def _patrolled(self, report: messages.Patrolled) -> None:
        agent = self.registry.current(report.address, report.run)
        wall = self.context.clock.wall()
        before = agent.run.patrols
        take_patrol(agent, report, self.loop.now, wall)
        if agent.role == "witness" and (before is None or before.claim != report.claim):
            self.registry.wake_contenders(agent)
        # Saved at once, or the next daemon could count this ping as missed.
        self.registry.save(agent)
        deacon = self.registry.agents.get(addresses.DEACON)
        if agent.role == "witness" and deacon:
            self._tell(deacon, messages.WitnessPing(report, rfc3339(wall)))
        elif not agent.run.can.uses_control_socket and report.next_in < report.cycle:
            # It keeps no timers: what falls due before the next tick needs a heartbeat.
            self.loop.after("deacon due", report.next_in, lambda: self._look(addresses.DEACON))
