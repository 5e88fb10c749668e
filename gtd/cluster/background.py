"""Slow work in threads, with its results handed to a poll loop."""

import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import TypeVar

from gtd.base.loop import Callback, Loop, guarded

T = TypeVar("T")


class Inbox:
    """Any thread may `put` a callback, and the loop's thread calls it."""

    def __init__(self, loop: Loop) -> None:
        self._callbacks: SimpleQueue[Callback] = SimpleQueue()
        self._readable, self._writable = os.pipe()
        os.set_blocking(self._writable, False)
        loop.watch(self._readable, self._call_all)

    def put(self, callback: Callback) -> None:
        self._callbacks.put(callback)
        with suppress(BlockingIOError):
            os.write(self._writable, b"!")

    def _call_all(self) -> None:
        os.read(self._readable, 4096)
        while not self._callbacks.empty():
            guarded(self._callbacks.get())


class Pool:
    def __init__(self, inbox: Inbox, threads: int) -> None:
        self._inbox, self._threads = inbox, ThreadPoolExecutor(threads)
        self.busy = 0

    def do(self, work: Callable[[], T], then: Callable[[Future[T]], None]) -> None:
        def done(future: Future[T]) -> None:
            self.busy -= 1
            then(future)

        self.busy += 1
        self._threads.submit(work).add_done_callback(lambda f: self._inbox.put(lambda: done(f)))

    def close(self) -> None:
        """Waits for what has begun."""
        self._threads.shutdown(cancel_futures=True)
