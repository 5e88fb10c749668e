"""`gtd-worker`, which a run's job starts: claim the run, fetch its work, keep it, send it home."""

import os
import socket
import sys
import time
import traceback
from base64 import b64decode
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing, suppress
from pathlib import Path
from threading import Thread

import msgspec
from msgspec.structs import replace

from gtd import __version__
from gtd.base import lines, locks
from gtd.base.errors import GtdError, exit_on_error
from gtd.base.startup import set_title
from gtd.cluster import delivery, messages
from gtd.cluster.curve import UnreachableError, Uplink
from gtd.cluster.delivery import Delivery
from gtd.cluster.keeping import Keeping
from gtd.cluster.messages import Order
from gtd.cluster.outpost import Outpost, rigs_folder
from gtd.runs.nomad.jobs import TICKET_FILE, Ticket
from gtd.runs.record import Exit
from gtd.town import paths
from gtd.town.units import duration

_CLAIM_LIMIT, _COMMAND_LIMIT, _OUTPOST_WAIT = 120.0, 90.0, 120.0
# How long finished work waits here for a town that is off, as over a night.
_TOWN_WAIT = 24 * 3600.0
_LOOK_EVERY = 1.0
_LAST_SAVES = 3
_USAGE = "gtd-worker is started by Nomad, for one run of a town's. See docs/cluster.md"


class _Run:
    """The slow part, in a thread, so that the lease is renewed meanwhile."""

    def __init__(self, ticket: Ticket, host: str, uplink: Uplink, keeping: Keeping) -> None:
        self._ticket, self._host, self._uplink, self._keeping = ticket, host, uplink, keeping
        self._delivery: Delivery | None = None
        self._complaint = ""

    def carry_out(self) -> None:
        try:
            try:
                self._in_outpost(self._fetch_order())
            except UnreachableError:
                raise
            except Exception as error:
                said = str(error) if isinstance(error, GtdError | OSError) else _last_words(error)
                self._keeping.abandon()
                failure = Exit(1, reason=f"on {self._host}: {said}")
                self._uplink.call(messages.End(failure), list[str])
        finally:
            self._keeping.finish()

    def _fetch_order(self) -> Order:
        self._uplink.call(messages.Pack(), type(None))
        path = self._uplink.download("order", Path("order").resolve())
        order = msgspec.msgpack.decode(path.read_bytes(), type=Order)
        path.unlink()
        return order

    def _in_outpost(self, order: Order) -> None:
        job, ticket = order.away.job, self._ticket
        outpost = self._outpost = Outpost(rigs_folder(ticket) / order.rig / job.item)
        os.environ["GT_TOWN_ROOT"] = str(outpost.town.root)
        with locks.locked(outpost.lock, _OUTPOST_WAIT):
            delivery.salvage(outpost)
            outpost.receive(ticket, order, self._uplink)
            stay, context = outpost.stay, outpost.context
            assert stay
            sender = Delivery(outpost, stay, self._uplink)
            sender.skip_conversation()
            self._offer_commands(outpost.town)
            ended = Exit(0)
            if set_up := outpost.set_up_launch(stay):
                name = delivery.setup_run(ticket.run)
                ended = self._follow(sender, self._keeping.run(context, job.address, name, set_up))
                if ended.status != 0 and not ended.stop:
                    see = f"gtctl logs {job.item} --terminal"
                    ended = Exit(1, reason=f"its set-up failed on {self._host}; see: {see}")
            if ended.status == 0 and not ended.stop:
                launch = outpost.launch(order.away)
                running = self._keeping.run(context, job.address, ticket.run, launch)
                ended = self._follow(
                    sender, running, context.settings.rig(order.rig).nomad.save_every
                )
            closed = self._deliver(sender, ended, order)
        delivery.tidy(outpost, closed)

    def _follow(self, sender: Delivery, ended: Future[Exit], save_every: float = 0.0) -> Exit:
        """Without `save_every`, only output goes home."""
        keeping, save_at, progress = self._keeping, time.monotonic() + save_every, 0
        while not ended.done():
            keeping.stirred.wait(_LOOK_EVERY)
            keeping.stirred.clear()
            has_moved = self._try(sender.send_output) or progress != keeping.progress
            progress, is_due = keeping.progress, time.monotonic() >= save_at
            if save_every and (has_moved or is_due):
                self._try(sender.send_conversation)
            if save_every and (is_due or sender.has_news()) and not ended.done():
                save_at = time.monotonic() + save_every
                self._try(sender.save)
        return ended.result()

    def _try(self, send: Callable[[], object]) -> object:
        """The agent works on, whatever fails here. The town is told once of each cause."""
        try:
            return send() is not False
        except UnreachableError:
            raise
        except (GtdError, OSError) as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                warning = f"{self._host} cannot send its work home: {error}"
                self._outpost.context.events.emit("warning", "", warning)
            return False

    def _deliver(self, sender: Delivery, ended: Exit, order: Order) -> list[str]:
        is_saved = False
        for pause in range(_LAST_SAVES):
            time.sleep(pause)
            if is_saved := bool(self._try(sender.save)):
                break
        self._try(sender.send_conversation)
        self._try(sender.send_output)
        if not is_saved:
            reason = f"its work stays on {self._host}, in {self._outpost.town.root}"
            ended = Exit(1, reason=f"{reason}: {self._complaint}")
        elif ended.stop == "lost":
            held_for = duration(order.settings.rig(order.rig).nomad.lease)
            ended = replace(ended, reason=f"{self._host} could not reach the town for {held_for}")
        return sender.end(ended, is_saved=is_saved)

    def _offer_commands(self, town: paths.Town) -> None:
        """The agent's `gtctl` calls here for whatever needs the town's store."""
        path, listener = town.daemon / "town.sock", socket.socket(socket.AF_UNIX)
        path.unlink(missing_ok=True)
        listener.bind(paths.socket_address(town, path))
        listener.listen()
        os.environ["GT_TOWN_SOCKET"] = str(path)
        Thread(target=self._pass_commands_on, args=[listener], daemon=True).start()

    def _pass_commands_on(self, listener: socket.socket) -> None:
        while True:
            with suppress(OSError), listener.accept()[0] as call:
                call.settimeout(_COMMAND_LIMIT)
                request = messages.Command(call.makefile("rb").readline(messages.LARGEST // 2))
                try:
                    with closing(Uplink(self._ticket, _COMMAND_LIMIT)) as uplink:
                        call.sendall(uplink.call(request, bytes))
                except GtdError as error:
                    said = f"gtctl: {error}\n".encode().decode("latin-1")
                    call.sendall(lines.encode({"stream": "err", "data": said}))
                    call.sendall(lines.encode({"status": 1}))


def _last_words(error: Exception) -> str:
    where = traceback.extract_tb(error.__traceback__)[-1]
    return f"gtd-worker failed with {error!r} at {Path(where.filename).name}:{where.lineno}"


def _take_ticket() -> Ticket:
    """Neither the ticket nor Nomad's variables are for the agent."""
    path = Path(os.environ["NOMAD_SECRETS_DIR"], TICKET_FILE)
    ticket = msgspec.json.decode(b64decode(path.read_bytes()), type=Ticket)
    path.unlink()
    for name in [name for name in os.environ if name.startswith(("NOMAD_", "GT_"))]:
        del os.environ[name]
    os.environ.update(ticket.env)
    return ticket


def main() -> None:
    if sys.argv[1:] == ["--version"]:
        print(f"gtd-worker, version {__version__}")
        return
    if sys.argv[1:] or "NOMAD_SECRETS_DIR" not in os.environ:
        print(_USAGE, file=sys.stderr)
        sys.exit(0 if sys.argv[1:] in (["-h"], ["--help"]) else 2)
    with exit_on_error("worker"):
        host = os.environ.get("GT_WORKER") or socket.gethostname()
        ticket = _take_ticket()
        set_title(f"worker {ticket.run}", keep_environment=False)
        claim = messages.Claim(__version__, messages.PROTOCOL, host, os.urandom(8).hex())
        asked_at, beats = time.monotonic(), Uplink(ticket, _CLAIM_LIMIT)
        keeping = Keeping(beats, beats.call(claim, float), asked_at)
        run = _Run(ticket, host, Uplink(ticket, _TOWN_WAIT), keeping)
        keeping.serve(Thread(target=run.carry_out, daemon=True).start)
    os._exit(0)
