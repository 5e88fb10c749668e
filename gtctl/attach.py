"""The `attach` command: showing an agent's terminal in the operator's, in use or read-only."""

import os
import re
import select
import signal
import termios
import time
import tty
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

import click

from gtctl import output, params
from gtd.api import agents
from gtd.base.errors import GtdError, UsageError
from gtd.base.files import write_all
from gtd.base.rundir import RunDir
from gtd.base.startup import signal_pipe
from gtd.context import Context
from gtd.runs.record import Evidence
from gtd.runs.screen import Screen, View, connect_view
from gtd.town import records

KEYBOARD, SCREEN = 0, 1
_ENDING = (signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT)
_ENTER = b"\x1b[?1049h\x1b[H\x1b[2J"
# Cancels a sequence that an agent left half written, and switches off every mode it may have set.
_LEAVE = b"".join(
    [
        b"\x18\x1b[?2026l\x1b[<99u\x1b[>4m\x1b>\x1b(B\x1b[m\x1b[r\x1b[?7h\x1b[?25h",
        *(b"\x1b[?%dl" % mode for mode in (1, 1000, 1002, 1003, 1004, 1006, 2004, 2031, 1049)),
    ]
)
_SETTLE = 0.05
_MOST_UNDRAWN = 64 * 1024
# Cursor keys, mouse and bracketed paste: without these, an agent would misread the keyboard.
_INPUT_MODES = re.compile(rb"\x1b\[\?(1|100[0236]|2004)([hl])")
_SCREEN_SWITCH = re.compile(rb"\x1b\[\?(?:47|104[79])[hl]|\x1bc")
_HARMS_THE_BAR = re.compile(rb"\x1b\[(?:[023]?J|[0-9;]*r)")
DETACH_KEY = "ctrl-]"
_KEEPER_START = 5.0


def is_interactive() -> bool:
    return os.isatty(KEYBOARD) and os.isatty(SCREEN)


def size() -> tuple[int, int]:
    """Rows and columns. A serial line, or a pty that nobody sized, says 0."""
    columns, rows = os.get_terminal_size(SCREEN)
    return rows or 24, columns or 80


def draw(data: bytes) -> None:
    write_all(SCREEN, data)


def read_keys() -> bytes:
    """The keys that have been typed; empty once the terminal has gone."""
    with suppress(OSError):
        return os.read(KEYBOARD, 16384)
    return b""


def told_to_end(signals: int) -> bool:
    """Whether a signal on the pipe of `full_screen` asks us to end. Any other is a resize."""
    return any(number in _ENDING for number in os.read(signals, 256))


@contextmanager
def full_screen() -> Iterator[int]:
    """Raw keys and the alternate screen. Yields a pipe on which signals arrive."""
    before = termios.tcgetattr(KEYBOARD)
    handlers = {number: signal.getsignal(number) for number in (*_ENDING, signal.SIGWINCH)}
    signals = signal_pipe(*handlers)
    try:
        tty.setraw(KEYBOARD, termios.TCSADRAIN)
        draw(_ENTER)
        yield signals
    finally:
        with suppress(OSError, termios.error):
            draw(_LEAVE)
            termios.tcsetattr(KEYBOARD, termios.TCSADRAIN, before)
        os.close(signal.set_wakeup_fd(-1))
        os.close(signals)
        for number, handler in handlers.items():
            signal.signal(number, handler)


class Detached(Exception):
    """The operator has detached, or the terminal has gone."""


class _Viewer(ABC):
    def __init__(self, view: View, address: str, key: str) -> None:
        self._view, self._address, self._key = view, address, key
        # An agent may have switched the terminal to the kitty or the xterm keyboard protocol.
        code, control = ord(key), re.escape(bytes([ord(key) & 0x1F]))
        self._detach = re.compile(rb"%b|\x1b\[%d;5(:1)?u|\x1b\[27;5;%d~" % (control, code, code))
        self._timers: dict[Callable[[], None], float] = {}
        self._measure()

    def _measure(self) -> None:
        rows, self._columns = size()
        self._rows = max(1, rows - 1)

    def _soon(self, step: Callable[[], None]) -> None:
        self._timers.setdefault(step, time.monotonic() + _SETTLE)

    def _bar(self, remark: str) -> bytes:
        """The last row, which names the detach key."""
        text = f" {self._address}  Ctrl-{self._key.upper()} detaches  {remark}"
        shown = text.ljust(self._columns)[: self._columns]
        # Scrolling is kept to the rows above the bar.
        return f"\x1b7\x1b[1;{self._rows}r\x1b[{self._rows + 1}H\x1b[0;7m{shown}\x1b8".encode()

    def serve(self, signals: int) -> None:
        """Pass keys and output on, until the keeper hangs up."""
        self._begin()
        while True:
            wait = max(0.0, min(self._timers.values()) - time.monotonic()) if self._timers else None
            sources = [KEYBOARD, signals, self._view.fileno()]
            ready = select.select(sources, [], [], wait)[0]
            if KEYBOARD in ready:
                keys = read_keys()
                detach = self._detach.search(keys)
                self._take_keys(keys[: detach.start()] if detach else keys)
                if detach or not keys:
                    raise Detached
            if signals in ready:
                if told_to_end(signals):
                    raise Detached
                self._measure()
                self._resized()
            if self._view.fileno() in ready:
                if not (data := self._view.read()):
                    return
                self._take_output(data)
            for step in [step for step, due in self._timers.items() if due <= time.monotonic()]:
                del self._timers[step]
                step()

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _take_keys(self, keys: bytes) -> None: ...

    @abstractmethod
    def _take_output(self, data: bytes) -> None: ...

    @abstractmethod
    def _resized(self) -> None: ...


class InteractiveViewer(_Viewer):
    """Bytes pass both ways, as if the agent ran in this terminal."""

    def _begin(self) -> None:
        # Replayed as it is, old output would ask the terminal questions, and the answers would
        # be typed to the agent.
        screen = Screen(self._view.size)
        screen.feed(self._view.replay)
        modes = dict(_INPUT_MODES.findall(self._view.replay))
        draw(
            screen.picture(self._rows, self._columns)
            + b"".join(b"\x1b[?%b%b" % mode for mode in modes.items())
            + self._bar("")
        )
        if (screen.rows, screen.columns) == (self._rows, self._columns):
            # The replay may lack what was drawn long ago, and only a change of size redraws that.
            self._view.resize(self._rows, self._columns - 1)
            self._soon(self._resized)
        else:
            self._view.resize(self._rows, self._columns)

    def _take_keys(self, keys: bytes) -> None:
        try:
            self._view.type(keys)
        except TimeoutError:
            raise GtdError(f"the keeper does not answer. See: gtctl why {self._address}") from None

    def _take_output(self, data: bytes) -> None:
        # We are on the alternate screen already, and must stay there.
        data = _SCREEN_SWITCH.sub(b"\x1b[H\x1b[2J", data)
        draw(data.replace(b"\x1b[r", b"\x1b[1;%dr" % self._rows))
        if _HARMS_THE_BAR.search(data) or self._draw_bar in self._timers:
            # Only in a pause, or it could land in the middle of one of the agent's sequences.
            self._timers.pop(self._draw_bar, None)
            self._soon(self._draw_bar)

    def _draw_bar(self) -> None:
        draw(self._bar(""))

    def _resized(self) -> None:
        self._view.resize(self._rows, self._columns)
        self._draw_bar()


class ReadOnlyViewer(_Viewer):
    """The agent's terminal keeps its size, so it is emulated, and what fits is drawn."""

    def __init__(self, view: View, address: str, key: str, run: RunDir) -> None:
        super().__init__(view, address, key)
        self._run = run
        self._screen = Screen(view.size)
        self._undrawn = b""

    def _begin(self) -> None:
        self._screen.feed(self._view.replay)
        self._paint()

    def _take_keys(self, keys: bytes) -> None:
        if keys in (b"q", b"\x03"):
            raise Detached

    def _take_output(self, data: bytes) -> None:
        self._undrawn = (self._undrawn + data)[-_MOST_UNDRAWN:]
        self._soon(self._paint)

    def _resized(self) -> None:
        self._soon(self._paint)

    def _paint(self) -> None:
        evidence = records.load(self._run.evidence, Evidence)
        if evidence and evidence.size:
            self._screen.resize(evidence.size)
        self._screen.feed(self._undrawn)
        self._undrawn = b""
        remark = "read-only"
        if self._screen.columns > self._columns:
            remark += f", {self._screen.columns} columns wide"
        picture = self._screen.picture(self._rows, self._columns)
        draw(picture + self._bar(remark))


def _control_key(text: str) -> str:
    """The character after Ctrl. Ctrl-I, -J, -M and -[ are Tab, Enter and Esc."""
    found = re.fullmatch(r"(?:ctrl[-+]|c-|\^)([a-hkln-z\\\]^_])", text.strip().lower())
    if not found:
        raise UsageError(f"{text!r} cannot be the detach key. Write one such as ctrl-] or ctrl-q.")
    return found[1]


@click.command()
@click.argument("address", type=params.ADDRESS)
@click.option("--read-only", "-r", is_flag=True, help="Only watch: no key or resize is sent.")
@click.option(
    "--detach-key",
    metavar="KEY",
    default=DETACH_KEY,
    envvar="GT_DETACH_KEY",
    help="Default: $GT_DETACH_KEY, or ctrl-].",
)
def attach(address: str, read_only: bool, detach_key: str) -> None:
    """Use an agent's terminal; Ctrl-] detaches.

    Every other key goes to the agent, Ctrl-C too, and its terminal takes the size of yours.
    Nudges wait while you type. It works without the daemon.

    Example: gtctl attach shop/ada
    """
    key = _control_key(detach_key)
    if not is_interactive():
        raise UsageError(f"attach needs a terminal. To print the screen: gtctl peek {address}")
    output.say(visit(params.forgiving_context(), address, read_only=read_only, key=key))


def visit(context: Context, address: str, *, read_only: bool = False, key: str = "") -> str:
    """Show an agent's terminal until it is detached or its run ends. Returns which, in words."""
    key = key or _control_key(os.environ.get("GT_DETACH_KEY") or DETACH_KEY)
    agent = agents.find(context, address)
    if agent is None or not agent.live:
        raise GtdError(f"{address} is not running. See: gtctl why {address}")
    if (place := agent.run.place) and not agent.run.is_in_touch:
        raise GtdError(f"{address} has no terminal just now: {place.reason}. See: gtctl status")
    run = context.town.run(agent.run.id)
    if os.environ.get("GT_RUN") == agent.run.id:
        raise UsageError(f"{address} cannot attach to itself. Use another terminal.")

    def keeper_has_started() -> bool:
        executor, run_id = context.executor, agent.run.id
        return executor.is_over(address, run_id) or executor.tell(run_id, {"op": "ping"})

    context.clock.wait_until(keeper_has_started, _KEEPER_START)
    with full_screen() as signals:
        # A keeper drops a viewer that falls behind; such a viewer starts again from the present.
        while view := connect_view(context.executor, agent.run.id):
            with closing(view):
                try:
                    if read_only:
                        ReadOnlyViewer(view, address, key, run).serve(signals)
                    else:
                        InteractiveViewer(view, address, key).serve(signals)
                except Detached:
                    return f"Detached from {address}."
    if context.executor.status(address, agent.run.id).state == "unreachable" and agent.run.place:
        return f"The worker of {address} has fallen silent. See: gtctl why {address}"
    return f"The run of {address} has ended. See: gtctl why {address}"
