"""Changing settings in gtd.toml, with the user's comments and layout kept."""

import codecs
import re
import shlex
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.items import Array, InlineTable, Table, Whitespace

from gtd import config
from gtd.base import files, locks
from gtd.base.errors import UsageError
from gtd.base.text import one_line
from gtd.town.paths import Town
from gtd.town.records import Value
from gtd.town.settings import Chore, Doc, RoleSettings, Schedule, Settings

Key = tuple[str, ...]
_LOCK_WAIT = 10.0
_NAMED_TABLES = ("rigs", "runtimes", "chores", "schedules")
_FLAGS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
}
_LISTS = ("words", "hosts", "paths", "urls", "constraints")
_COMMANDS = ("setup", "verify", "command", "resume_command")
_QUOTED = re.compile(r"""\\.|'[^']*'|"[^"]*\"""")
_SHELL_SYNTAX = re.compile(r"[&|;<>$*`]|^\s*\w+=|(^|\s)~")
_PERMISSION_RULE = re.compile(r"""[^\s,("']+(?:\(.*?\)(?=[\s,"']|$))?""")


def _is_name(key: Key, at: int) -> bool:
    """Whether this part of the key is the user's own word: a rig, chore, schedule or variable."""
    is_variable = at >= 3 and key[at - 1] == "env" and key[at - 3] in ("roles", "runtimes")
    return is_variable or (at == 1 and key[0] in _NAMED_TABLES)


def _fold(word: str) -> str:
    return word.lower().replace("-", "_")


def key_of(text: str) -> Key:
    key: Key = ()
    for part in text.strip().split("."):
        key += (part if _is_name(key, len(key)) else _fold(part),)
    return key


def look_up(settings: Settings, key: Key) -> tuple[Doc | None, object]:
    """How a setting is written, and its value. For a key that is none, writing it says why."""
    table: Any = settings
    if key[0] in _NAMED_TABLES and key[2:]:
        table = {
            "rigs": settings.rig(key[1]),
            "runtimes": settings.runtimes.get(key[1], RoleSettings()),
            "chores": settings.chores.get(key[1], Chore()),
            "schedules": settings.schedules.get(key[1], Schedule()),
        }[key[0]]
        key = key[2:]
    for at, part in enumerate(key):
        if doc := config.documented(type(table)).get(part):
            if doc.kind == "env" and key[at + 1 :]:
                return Doc("text", doc.text), getattr(table, part).get(key[at + 1])
            return doc, config.spelled(table)[part]
        if not isinstance(table := getattr(table, part, None), Value):
            break
    return None, None


def value_of(key: Key, doc: Doc | None, text: str) -> object:
    """A value as it is typed on a command line, where the quotes of TOML may be left out."""
    kind = doc.kind if doc else "text"
    if text.lstrip().startswith(("[", "{")) and kind in (*_LISTS, "env"):
        try:
            return tomllib.loads(f"value = {text}")["value"]
        except (tomllib.TOMLDecodeError, RecursionError):
            raise UsageError(
                f'{one_line(text, 60)} is not TOML. Put each word in quotes: \'["a", "b"]\''
            ) from None
    if kind in ("paths", "constraints"):
        return [text] if text else []
    if kind in _LISTS:
        return _words(key[-1], text)
    if kind in ("count", "positive"):
        with suppress(ValueError):
            return int(text)
    return _FLAGS.get(text.strip().lower(), text) if kind == "flag" else text


def _words(name: str, text: str) -> list[str]:
    if name == "allow":
        return _PERMISSION_RULE.findall(text)
    try:
        words = shlex.split(text.replace(",", " ") if name in ("hosts", "env") else text)
    except ValueError:
        raise UsageError(f"{one_line(text, 60)} lacks a closing quote. Add it.") from None
    if name not in _COMMANDS or not _SHELL_SYNTAX.search(_QUOTED.sub("", text)):
        return words
    if "{prompt}" in text:
        raise UsageError("a shell would run the task that {prompt} stands for. Use {prompt_file}.")
    return ["sh", "-c", text]


def edited(text: str, changes: Mapping[Key, object]) -> str:
    for key, value in changes.items():
        document = _with(text, key, value, inline=False)
        # Among dotted keys, tomlkit may put a new table where it swallows the keys after it.
        if tomllib.loads(document.as_string()) != document.unwrap():
            document = _with(text, key, value, inline=True)
        text = document.as_string()
    return text


def _with(text: str, key: Key, value: object, *, inline: bool) -> tomlkit.TOMLDocument:
    document = tomlkit.parse(text)
    table: Any = document
    tail: list[Any] = []
    for at, part in enumerate(key):
        same = (n for n in table if n == part or (not _is_name(key, at) and _fold(n) == part))
        name = next(same, part)
        if name not in table and isinstance(table, Table) and not inline:
            tail += _take_tail(table)
        if at == len(key) - 1 or not isinstance(table.get(name, {}), dict):
            if not _change_list(table.get(name), value):
                table[name] = _nested(key[at + 1 :], value)
            break
        if name not in table:
            is_inline, has_only_tables = inline or isinstance(table, InlineTable), at < len(key) - 2
            table[name] = tomlkit.inline_table() if is_inline else tomlkit.table(has_only_tables)
        table = table[name]
    for item in tail:
        table.add(item)
    return document


def _take_tail(table: Table) -> list[Any]:
    """Remove what follows the table's keys after an empty line. That is about the next table."""
    body = table.value.body
    start = len(body)
    for at in reversed(range(len(body))):
        if body[at][0] is not None:
            break
        if isinstance(body[at][1], Whitespace):
            start = at
    tail = [item for _, item in body[start:]]
    del body[start:]
    return tail


def _change_list(old: object, new: object) -> bool:
    """Edit a list in place, so that the words that stay keep their comments. True if done."""
    if not (isinstance(old, Array) and isinstance(new, list) and "\n" in old.as_string()):
        return False
    for at in reversed(range(len(old))):
        if old[at] not in new:
            del old[at]
    for at, word in enumerate(new):
        if word not in old:
            old.insert(at, word)
    return old == new


def _nested(key: Key, value: object) -> object:
    return {key[0]: _nested(key[1:], value)} if key else value


def write(town: Town, changes: Mapping[Key, object]) -> None:
    """Make all the changes, or none if the file would not be valid."""
    with locks.locked(town.named_lock("config"), _LOCK_WAIT):
        config.read(town)
        path = town.config.resolve()  # It may be a link into the user's dotfiles.
        before = path.read_bytes() if path.exists() else b""
        text = edited(config.text_of(before), changes)
        data = (text.replace("\n", "\r\n") if b"\r\n" in before else text).encode(errors="replace")
        if isinstance(problem := config.settings_or_problem(town, data), str):
            raise UsageError(f"{problem}.\n{town.config} was not changed.")
        mark = codecs.BOM_UTF8 if before.startswith(codecs.BOM_UTF8) else b""
        mode = path.stat().st_mode & 0o777 if path.exists() else 0o644
        files.replace(path, mark + data, durable=True, mode=mode)
