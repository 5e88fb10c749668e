"""The real gateway in a simulated process, with stand-ins for its sockets, threads and git."""

from collections import deque
from concurrent.futures import Future
from contextlib import nullcontext
from functools import partial
from itertools import count
from types import SimpleNamespace

import msgspec

from gtd.base import locks
from gtd.base.errors import GtdError
from gtd.cluster import gateway, home, messages
from gtd.cluster.curve import Request
from gtd.git.snapshots import Restored
from tests.simulator.leaves import Poller
from tests.simulator.machine import current_process

# What Linux buffers for a Unix socket.
_BUFFER = 200 * 1024
_BATCH = 64
_WORK_TAKES = 0.02


class Gateway(Poller):
    """It is also its own door, and its own listening socket."""

    def __init__(self, town):
        super().__init__(town, "gateway", 0.2)
        self.is_listening = False
        self.run_of = None
        self._requests, self._callers = deque(), deque()

    def life(self):
        paths = self.town.paths
        try:
            with locks.locked(paths.gateway_lock, 1):
                self.town.cluster.gateway = self
                # The descriptor only serves to notice a deleted lock file.
                with paths.gateway_lock.open() as lock:
                    gateway._Gateway(paths, lock.fileno()).serve()
        except locks.LockBusyError:
            pass

    def on_end(self, status):
        self.is_listening = False
        super().on_end(status)

    def connect(self):
        """A connection for the calling process, or None."""
        if not self.is_listening:
            return None
        theirs, ours = Socket(current_process()), Socket(self)
        theirs.other, ours.other = ours, theirs
        self._callers.append(ours)
        self.selector.mark_ready("listener")
        return theirs

    def listener(self, _family):
        def accept():
            if len(self._callers) > 1:
                self.selector.mark_ready("listener")
            self._callers[0].stir()
            return self._callers.popleft(), ""

        return nullcontext(
            SimpleNamespace(
                bind=lambda _: self.town.paths.gateway_socket.touch(),
                listen=lambda: setattr(self, "is_listening", True),
                fileno=lambda: "listener",
                accept=accept,
            )
        )

    # As the door.

    def door(self, _address, _secret, run_of):
        self.run_of = run_of
        return self

    def submit(self, run, call, message):
        self._requests.append(Request(run, run.encode(), call, msgspec.msgpack.encode(message)))
        self.selector.mark_ready("door")

    def open(self):
        pass

    close = open

    def filenos(self):
        return ["door"]

    def has_input(self):
        return bool(self._requests)

    def requests(self):
        for _ in range(min(_BATCH, len(self._requests))):
            yield self._requests.popleft()

    def send(self, route, call, body):
        task = self.town.cluster.tasks[route.decode()]
        if task.machine.is_reachable:
            task.clock.after(0.001, task.receive, call, body)
        return True


class Socket:
    """One end of a Unix socket."""

    _numbers = count()

    def __init__(self, owner):
        self.other = None
        self._owner, self._number = owner, next(self._numbers)
        self._unread, self._is_closed = b"", False
        if isinstance(owner, Poller):
            owner.sockets.append(self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def fileno(self):
        return self._number

    def setblocking(self, _):
        pass

    def stir(self):
        if isinstance(self._owner, Poller):
            self._owner.selector.mark_ready(self._number)

    def send(self, data):
        other = self.other
        if other._is_closed:
            raise BrokenPipeError
        if len(other._unread) >= _BUFFER:
            raise BlockingIOError
        data = data[: _BUFFER - len(other._unread)]
        other._unread += data
        other.stir()
        return len(data)

    sendall = send

    def recv(self, size):
        data, self._unread = self._unread[:size], self._unread[size:]
        if self._unread or self.other._is_closed:
            self.stir()
        elif not data:
            raise BlockingIOError
        return data

    def close(self):
        self._is_closed = True
        self.other.stir()


class Pool:
    """Work and its callback are two steps of the loop, so the gateway may die between them."""

    def __init__(self, _inbox, _threads):
        self._gateway = current_process()
        self.busy = 0

    def do(self, work, then):
        self.busy += 1
        self._later(self._work, work, then)

    def _later(self, function, *arguments):
        self._gateway.clock.after(_WORK_TAKES, self._gateway.soon, partial(function, *arguments))

    def _work(self, work, then):
        outcome = Future()
        try:
            outcome.set_result(work())
        except GtdError as error:
            outcome.set_exception(error)
        self._later(self._done, then, outcome)

    def _done(self, then, outcome):
        self.busy -= 1
        then(outcome)

    def close(self):
        pass


class Home(home.Home):
    """The real rules of what counts, on the model's workspaces. No order is packed."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._simulated_town = town = current_process().town
        self._cluster, self._context, self._offered = town.cluster, town.context, ""
        self._space = SimpleNamespace(
            repo=SimpleNamespace(commit=lambda _: self._offered),
            settings=SimpleNamespace(git_timeout=1),
            branch="",
            path="",
            do=self._restore_workspace,
            clear_stale_locks=list,
            collect=list,
        )

    def _pack_order(self):
        self._require_live()
        snapshot = self._cluster.workspaces.pack(self._run, self._job)
        self._note(arrived=snapshot, restored=snapshot, expected=snapshot)

    def _restore_workspace(self, _function, item, _branch, snapshot, _expected):
        return Restored(self._cluster.workspaces.restore(self._job, snapshot), snapshot)

    def answer(self, message):
        if not isinstance(message, messages.Save):
            return super().answer(message)
        self._offered = message.snapshot
        with self._cluster.invariants.saving(self._cluster.tasks[self._run], message):
            return super().answer(message)

    def end(self, exit_record):
        if task := self._cluster.tasks.get(self._run):
            self._cluster.invariants.on_end(task)
        super().end(exit_record)
