"""`gtd-worker`, which a run's job starts: claim the run, fetch its work, keep it, send it home."""

import os
import socket
import sys
import time
import traceback
from base64 import b64decode
from collections.abc import Callable, Iterator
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
from gtd.cluster.outpost import Outpost, Stay, rigs_folder
from gtd.runs.nomad.jobs import TICKET_FILE, Ticket
from gtd.runs.record import Exit
from gtd.town import paths
from gtd.town.settings import RigSettings
from gtd.town.units import duration

_CLAIM_LIMIT, _COMMAND_LIMIT, _OUTPOST_WAIT = 120.0, 90.0, 120.0
# How long finished work waits here for a town that is off, as over a night.
_TOWN_WAIT = 24 * 3600.0
_LOOK_EVERY, _LONGEST_PAUSE = 1.0, 8.0
_USAGE = "gtd-worker is started by Nomad, for one run of a town's. See docs/cluster.md"


class _Run:
    """The slow part, in a thread, so that the lease is renewed meanwhile."""

    def __init__(self, ticket: Ticket, host: str, uplink: Uplink, keeping: Keeping) -> None:
        self._ticket, self._host, self._uplink, self._keeping = ticket, host, uplink, keeping
        self._complaint = ""

    def carry_out(self) -> None:
        try:
            self._in_outpost(self._fetch_order())
        except UnreachableError:
            pass  # A later run here tries again.
        except Exception as error:
            said = str(error) if isinstance(error, GtdError | OSError) else _last_words(error)
            self._keeping.abandon()
            self._uplink.call(messages.End(Exit(1, reason=f"on {self._host}: {said}")), list[str])
        finally:
            self._keeping.finish()

    def _fetch_order(self) -> Order:
        self._uplink.call(messages.Pack(), type(None))
        path = self._uplink.download("order", Path("order").resolve())
        order = msgspec.msgpack.decode(path.read_bytes(), type=Order)
        path.unlink()
        return order

    def _in_outpost(self, order: Order) -> None:
        ticket, rig = self._ticket, order.settings.rig(order.rig)
        outpost = self._outpost = Outpost(rigs_folder(ticket) / order.rig / order.away.job.item)
        os.environ["GT_TOWN_ROOT"] = str(outpost.town.root)
        with locks.locked(outpost.lock, _OUTPOST_WAIT):
            delivery.salvage(outpost)
            stay = outpost.receive(ticket, order, self._uplink)
            sender = Delivery(outpost, stay, self._uplink)
            sender.skip_conversation()
            self._offer_commands(outpost.town)
            # What a set-up that failed has written is not the item's work, and is not saved.
            ended, is_saved = self._set_up(sender, stay, rig), True
            if ended is None:
                ended = self._work(sender, stay, rig)
                is_saved = self._save_for_good(sender, rig.nomad.lease)
            self._try(sender.send_conversation)
            self._try(sender.send_output)
            closed = sender.end(self._explained(ended, is_saved, rig), is_saved=is_saved)
        delivery.tidy(outpost, closed)

    def _set_up(self, sender: Delivery, stay: Stay, rig: RigSettings) -> Exit | None:
        """How the run ends, if it cannot go on."""
        outpost, job = self._outpost, stay.away.job
        if (launch := outpost.set_up_launch(stay)) is None:
            return None
        name = delivery.setup_run(self._ticket.run)
        running = self._keeping.run(outpost.context, job.address, name, launch)
        # It keeps its own deadlines. This catches one that is frozen.
        hung_at = time.monotonic() + rig.setup_timeout + rig.git_timeout
        for _ in self._while(running):
            self._try(sender.send_output)
            if time.monotonic() >= hung_at:
                self._keeping.abandon()
        ended = running.result()
        if ended.status == 0 or ended.stop not in ("", "crash"):
            return ended if ended.stop else None
        see = f"gtctl logs {job.item} --terminal"
        return Exit(1, reason=f"its set-up failed on {self._host}; see: {see}")

    def _work(self, sender: Delivery, stay: Stay, rig: RigSettings) -> Exit:
        outpost, keeping = self._outpost, self._keeping
        launch = outpost.launch(stay.away)
        outpost.note(is_unsaved=True)
        running = keeping.run(outpost.context, stay.away.job.address, self._ticket.run, launch)
        save_at, seen = time.monotonic() + rig.nomad.save_every, (0, 0)
        for _ in self._while(running):
            self._try(sender.send_output)
            is_due = time.monotonic() >= save_at
            if is_due or seen != (seen := (sender.printed, keeping.progress)):
                self._try(sender.send_conversation)
            if (is_due or sender.has_news()) and not running.done():
                save_at = time.monotonic() + rig.nomad.save_every
                self._try(sender.save)
        if not stay.away.stage:
            self._try(sender.warn_of_what_stays)
        return running.result()

    def _while(self, running: Future[Exit]) -> Iterator[None]:
        """Yields whenever there may be something to send."""
        while not running.done():
            self._keeping.stirred.wait(_LOOK_EVERY)
            self._keeping.stirred.clear()
            yield

    def _try(self, send: Callable[[], None]) -> bool:
        """The agent works on, whatever fails here. The town is told once of each cause."""
        try:
            send()
        except UnreachableError:
            raise
        except (GtdError, OSError) as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                self._outpost.warn(f"work cannot be sent home: {error}")
            return False
        return True

    def _save_for_good(self, sender: Delivery, patience: float) -> bool:
        """A disk that is full, here or in the town, may soon have room."""
        deadline, pause = time.monotonic() + patience, 1.0
        while not self._try(sender.save):
            if time.monotonic() >= deadline:
                return False
            self._try(sender.send_output)
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        return True

    def _explained(self, ended: Exit, is_saved: bool, rig: RigSettings) -> Exit:
        if not is_saved:
            reason = f"its work stays on {self._host}, in {self._outpost.town.root}"
            return Exit(1, reason=f"{reason}: {self._complaint}")
        if ended.stop == "lost":
            held_for = duration(rig.nomad.lease)
            return replace(ended, reason=f"{self._host} could not reach the town for {held_for}")
        return ended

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
        os.environ["GT_WORKER"] = host
        set_title(f"worker {ticket.run}", keep_environment=False)
        claim = messages.Claim(__version__, messages.PROTOCOL, host, os.urandom(8).hex())
        asked_at, beats = time.monotonic(), Uplink(ticket, _CLAIM_LIMIT)
        keeping = Keeping(beats, beats.call(claim, float), asked_at)
        run = _Run(ticket, host, Uplink(ticket, _TOWN_WAIT), keeping)
        keeping.serve(Thread(target=run.carry_out, daemon=True).start)
    os._exit(0)
