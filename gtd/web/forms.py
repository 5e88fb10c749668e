"""What a button has sent, and carrying it out only once."""

import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

from gtd.api.landing_requests import Shown
from gtd.base.errors import UsageError

T = TypeVar("T")
_REMEMBERED = 1000
_OUTDATED = "the form is incomplete. Load the page again."


class Form:
    """`files` has the uploads, by their names."""

    def __init__(self, fields: Sequence[tuple[str, str]], files: dict[str, bytes]) -> None:
        # Browsers send each line end as CRLF.
        self._fields = [(name, text.replace("\r\n", "\n")) for name, text in fields]
        self.files = files

    def all(self, name: str) -> list[str]:
        return [text for each, text in self._fields if each == name]

    def required(self, name: str) -> list[str]:
        if not (found := self.all(name)):
            raise UsageError(_OUTDATED)
        return found

    def given(self, name: str) -> str | None:
        return next(reversed(self.all(name)), None)

    def text(self, name: str) -> str:
        return self.given(name) or ""

    def words(self, name: str) -> list[str]:
        return self.text(name).replace(",", " ").split()

    def parsed(self, name: str, parse: Callable[[str], T], empty: T) -> T | None:
        """None if the field was not sent."""
        if (text := self.given(name)) is None:
            return None
        try:
            return parse(text) if text.strip() else empty
        except ValueError as error:
            raise UsageError(f"{name}: {error}.") from None

    def shown(self) -> tuple[Shown, ...]:
        """The items that the button was for, each as "ROUND HEAD ID"."""
        found = [re.fullmatch(r"([0-9]{1,9}) ([0-9a-f]*) (.+)", text) for text in self.all("item")]
        if not (found and all(found)):
            raise UsageError(_OUTDATED)
        return tuple(Shown(each[3], int(each[1]), each[2]) for each in found if each)

    def shown_with_heads(self) -> tuple[Shown, ...]:
        if not all(item.head for item in self.shown()):
            raise UsageError(_OUTDATED)
        return self.shown()

    def comments(self) -> dict[int, str]:
        """By the index of their line."""
        found = ((re.fullmatch(r"line-([0-9]{1,9})", name), text) for name, text in self._fields)
        return {int(line[1]): text for line, text in found if line}


class Once(Generic[T]):
    """A request that comes again with the same key gets the first one's result."""

    def __init__(self) -> None:
        self._lock, self._results = threading.Lock(), OrderedDict[str, Future[T]]()

    def run(self, key: str, act: Callable[[], T]) -> T:
        own = Future[T]()
        with self._lock:
            first = self._results.setdefault(key, own)
            if len(self._results) > _REMEMBERED:
                self._results.popitem(last=False)
        if first is own:
            try:
                own.set_result(act())
            except Exception as error:
                own.set_exception(error)
        return first.result()
