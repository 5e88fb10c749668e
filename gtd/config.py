"""Reading gtd.toml into settings, and writing settings as TOML."""

import difflib
import errno
import os
import re
import stat
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from datetime import time
from pathlib import PurePosixPath
from typing import Any, TypeVar

import msgspec
import orjson

from gtd.base.errors import UsageError
from gtd.base.text import one_line
from gtd.runtimes.contract import choices, runtime_named, runtime_names, runtime_of
from gtd.sandbox import hosts
from gtd.town import constraints, cron, hours, inherited, listening, units
from gtd.town.addresses import is_name
from gtd.town.paths import Town
from gtd.town.records import Value
from gtd.town.settings import (
    Chore,
    Doc,
    NomadSettings,
    RigSettings,
    Roles,
    RoleSettings,
    Schedule,
    Settings,
)

MAX_CONFIG = 256 * 1024
_SHORTEST_DURATION = 0.01
_SMALLEST_LOG = 4096
_LONGEST_PROBLEM = 600
_TOWNS_OWN_ROLES = ("deacon", "mayor", "dog")
_DEEPEST = 16
_LONGEST_KEY = 256
_LONGEST_PATH = 1000
_MOST_TABLES = 1000
_MOST_IDLE_DOGS = 1000
_MOST_URLS = 20
_LAST_PRIORITY = 4
_SHORTEST_LEASE = 5.0
# Nomad refuses less.
_LEAST_MEMORY = 10 * 1024**2
# Each item costs tokens.
_SHORTEST_RECURRENCE = 60.0
# A value becomes one argument or variable, and Linux caps each at 128 KiB.
_LONGEST_TEXT = 120_000
# Strings, comments, bare words and punctuation. A string without an end counts, to stay linear.
_TOKEN = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}'
    r"|'''(?:[^']|'(?!''))*+'{0,5}"
    r"""|"(?:[^"\\\n]|\\.)*+"?|'[^'\n]*+'?|#[^\n]*|[\w-]+|[\n=,.\[\]{}]""",
    re.DOTALL,
)
_BRANCH = re.compile(r"(?!gtd(/|$)|HEAD$|.{200})(\w[\w-]*([./]\w[\w-]*)*)(?<!\.lock)", re.ASCII)
V = TypeVar("V", bound=Value)


class _BadSettingError(Exception):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{one_line(key, 120)}: {problem}")


def read(town: Town, *, check_crons: bool = True) -> Settings:
    """The settings that gtd.toml asks for now. Checking its crons costs an import."""
    found = settings_or_problem(town, _content(town), check_crons=check_crons)
    if isinstance(found, str):
        raise UsageError(f"{town.config}: {found}.\nMend it, then run: gtctl config check")
    return found


def chores_without_schedule(town: Town) -> list[str]:
    """The chores of a valid gtd.toml that run daily only by default."""
    chores = _folded(tomllib.loads(text_of(_content(town))), "").get("chores", {})
    return [name for name, body in chores.items() if not {"every", "cron"} & {*_folded(body, "")}]


def _content(town: Town) -> bytes:
    try:
        # Without waiting, should it be a named pipe.
        with open(os.open(town.config, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise OSError(errno.EINVAL, "it is not a plain file")
            return file.read(MAX_CONFIG + 1)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise UsageError(f"{town.config} cannot be read: {error.strerror}. Mend that.") from None


def text_of(data: bytes) -> str:
    return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))


def settings_or_problem(town: Town, data: bytes, *, check_crons: bool = True) -> Settings | str:
    try:
        if len(data) > MAX_CONFIG:
            raise ValueError(f"it is larger than {units.size(MAX_CONFIG)}")
        text = text_of(data)
        settings = parse(text)
        if check_crons:
            _check_crons(settings)
        return inherited.apply(town, settings, tomllib.loads(text))
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text; save it as UTF-8"
    except tomllib.TOMLDecodeError as error:
        problem = _syntax_problem(str(error), text)
    except (ValueError, _BadSettingError) as error:
        problem = one_line(str(error), _LONGEST_PROBLEM)
    return problem


def _syntax_problem(error: str, text: str) -> str:
    """Names the character that the parser stopped at. Not its line: that may hold a secret."""
    place = re.search(r"at line (\d+), column (\d+)\)$", error)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    error = one_line(error, _LONGEST_PROBLEM)
    if not found.isascii():
        return f"{error}: a {unicodedata.name(found, ascii(found)).lower()}; type it again plainly"
    if found == "`":
        return f"{error}: a code fence; remove the lines with ```"
    if error.startswith(("Invalid value", "Expected newline")):
        return f'{error}; text, durations and sizes need quotes, as in tick = "3m"'
    return error


def _check_shape(text: str) -> None:
    """Refuse what no setting needs. The parser's time grows with the square of a key's parts."""
    depth = dots = 0
    for found in _TOKEN.finditer(text):
        token, problem = found[0], ""
        depth += (token in "[{") - (token in "]}")
        dots = 0 if token in "\n=,[]{}" else dots + (token == ".")
        if depth > _DEEPEST:
            problem = f"it is nested too deeply: more than {_DEEPEST} levels"
        elif dots >= _DEEPEST:
            problem = f"a key has more than {_DEEPEST} parts"
        elif len(token) > _LONGEST_KEY and token[0] not in "\"'#":
            problem = f"a key or number is longer than {_LONGEST_KEY} characters"
        if problem:
            line = text.count("\n", 0, found.start()) + 1
            raise ValueError(f"{problem} (at line {line})")


def parse(text: str) -> Settings:
    _check_shape(text)
    table = _folded(tomllib.loads(text), "")
    rigs, chores = table.pop("rigs", {}), table.pop("chores", {})
    schedules = table.pop("schedules", {})
    given = _named(table.pop("runtimes", {}), "runtimes")
    runtimes = {name.lower(): _runtime_table(name, body) for name, body in given}
    defined = {n: _fill(RoleSettings(), body, f"runtimes.{n}") for n, body in runtimes.items()}
    settings = _fill(Settings(runtimes=defined), _with_runtimes(table, runtimes, ""), "")
    _check_choices(settings, "roles.polecat.fallback", *settings.roles.polecat.fallback)
    _check_choices(settings, "judge.runtime", settings.judge.runtime)
    if settings.web.enabled and (problem := listening.refusal(settings.web)):
        raise _BadSettingError("web.listen", problem)
    _check_nomad(settings.nomad, "nomad")
    for name in ("agent", "events"):
        if getattr(settings.logs, name) < _SMALLEST_LOG:
            raise _BadSettingError(f"logs.{name}", f'write at least "{units.size(_SMALLEST_LOG)}"')
    if min(settings.dogs.min_idle, settings.dogs.max) > _MOST_IDLE_DOGS:
        raise _BadSettingError("dogs.min_idle", f"write at most {_MOST_IDLE_DOGS}")
    return msgspec.structs.replace(
        settings,
        rigs={
            name: _rig(settings, name, _with_runtimes(body, runtimes, f"rigs.{name}"))
            for name, body in _named(rigs, "rigs")
        },
        chores={name: _chore(name, body) for name, body in _named(chores, "chores")},
        schedules={name: _schedule(name, body) for name, body in _named(schedules, "schedules")},
    )


def _runtime_table(name: str, body: dict[str, Any]) -> dict[str, Any]:
    table = _folded(body, f"runtimes.{name}")
    if name.lower() in runtime_names():
        return {"runtime": name, **table}
    if "runtime" not in table and not table.get("command"):
        raise _BadSettingError(f"runtimes.{name}", "give it a `runtime`, or a `command`")
    return {"runtime": "command", **table}


def _with_runtimes(
    given: dict[str, Any], runtimes: dict[str, dict[str, Any]], key: str
) -> dict[str, Any]:
    """The table, with each role that names one under [runtimes] filled in from that."""
    table, prefix = _folded(given, key), f"{key}.roles".lstrip(".")
    if not runtimes:
        return table
    roles = {}
    for name, body in _folded(table.get("roles", {}), prefix).items():
        role = roles[name] = _folded(body, f"{prefix}.{name}")
        if named := runtimes.get(str(role.get("runtime")).strip().lower()):
            env = _table(named.get("env", {}), "env") | _table(role.get("env", {}), "env")
            roles[name] = named | role | {"runtime": named["runtime"], "env": env}
    return table | {"roles": roles}


def _check_choices(settings: Settings, key: str, *names: str | None) -> None:
    for name in names:
        if name and name not in (known := choices(settings)):
            raise _BadSettingError(key, f"{one_line(name, 60)!r} is not one of: {', '.join(known)}")


def documented(kind: type[Value]) -> dict[str, Doc]:
    """The plain settings of one table, without its sub-tables."""
    notes = (
        (name, getattr(hint, "__metadata__", ())) for name, hint in kind.__annotations__.items()
    )
    docs = {name: note[0] for name, note in notes if note}
    if kind is RoleSettings:
        docs["runtime"] = docs["runtime"]._replace(choices=runtime_names())
    return docs


def _table(value: object, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise _BadSettingError(key, f"it must be a table; write [{key}] above its settings")
    return value


def _folded(value: object, key: str) -> dict[str, Any]:
    """A table whose keys may be written in any letter case, with '-' for '_'."""
    table = _table(value, key)
    folded = {name.lower().replace("-", "_"): inner for name, inner in table.items()}
    if len(folded) < len(table):
        raise _BadSettingError(key or "top level", "one key is given in two spellings; keep one")
    return folded


def _named(value: object, key: str) -> Iterator[tuple[str, Any]]:
    if len(_table(value, key)) > _MOST_TABLES:
        raise _BadSettingError(key, f"there are more than {_MOST_TABLES} of them")
    for name, body in _table(value, key).items():
        if not is_name(name) or not isinstance(body, dict):
            raise _BadSettingError(f"{key}.{name}", f"write [{key}.NAME] above its settings")
        yield name, body


def _fill(base: V, given: object, prefix: str) -> V:
    table = _folded(given, prefix)
    docs = documented(type(base))
    changes: dict[str, Any] = {}
    for name, value in table.items():
        key = f"{prefix}.{name}".lstrip(".")
        if name in docs:
            try:
                changes[name] = _convert(docs[name], value)
            except ValueError as error:
                raise _BadSettingError(key, str(error)) from None
        elif name in base.__struct_fields__:
            changes[name] = _fill(getattr(base, name), value, key)
        else:
            raise _BadSettingError(key, f"no such setting; {_suggestion(base, name)}")
    if isinstance(base, RoleSettings):
        _settle_role(base, changes, prefix)
    return msgspec.structs.replace(base, **changes)


def _suggestion(base: Value, name: str) -> str:
    if near := difflib.get_close_matches(name[:_LONGEST_KEY], base.__struct_fields__, 2):
        return f"did you mean {' or '.join(sorted(near))}? All are listed by: gtctl config show"
    everything = Settings(rigs={"NAME": RigSettings()}, schedules={"NAME": Schedule()})
    homes = [key for key, table in tables(everything) if name in documented(type(table))]
    if homes:
        return f"it belongs under [{homes[0]}]"
    return f"those here are {', '.join(base.__struct_fields__)}"


def _settle_role(base: RoleSettings, changes: dict[str, Any], key: str) -> None:
    if changes.get("command"):
        changes.setdefault("runtime", "command")
    changes["env"] = base.env | changes.get("env", {})
    if "fallback" in changes:
        changes["fallback"] = tuple(name.strip().lower() for name in changes["fallback"])
    before, runtime = runtime_of(base), runtime_named(changes.get("runtime", base.runtime))
    if runtime.usual_program and runtime is not before:
        # One program's model and arguments mean nothing to another.
        unset: dict[str, Any] = {"model": None, "args": (), "allow": ()}
        if before.usual_program or base.program == RoleSettings().program:
            changes.setdefault("program", runtime.usual_program)
        changes |= unset | changes if before.usual_program else {}
    role = msgspec.structs.replace(base, **changes)
    role_name = "polecat" if key.startswith("runtimes.") else key.rpartition(".")[2]
    if role_name not in runtime.can.roles:
        allowed = [name for name in runtime_names() if role_name in runtime_named(name).can.roles]
        raise _BadSettingError(f"{key}.runtime", f"this role can be {' or '.join(allowed)}")
    if runtime.program_setting == "command" and not role.command:
        problem = f'the {role.runtime} runtime needs one: ["prog", "arg"]'
        raise _BadSettingError(f"{key}.command", problem)


def _rig(settings: Settings, name: str, body: dict[str, Any]) -> RigSettings:
    rig = _fill(settings.rig(name), body, f"rigs.{name}")
    misplaced = [
        f"roles.{role}"
        for role in _TOWNS_OWN_ROLES
        if getattr(rig.roles, role) != getattr(settings.roles, role)
    ]
    if rig.limits.agents != settings.limits.agents:
        misplaced.insert(0, "limits.agents")
    for key in ("advertise", "listen"):
        if getattr(rig.nomad, key) != getattr(settings.nomad, key):
            misplaced.append(f"nomad.{key}")
    if misplaced:
        raise _BadSettingError(
            f"rigs.{name}.{misplaced[0]}", f"it is for the whole town; write it as {misplaced[0]}"
        )
    _check_choices(settings, f"rigs.{name}.roles.polecat.fallback", *rig.roles.polecat.fallback)
    _check_choices(settings, f"rigs.{name}.review_runtime", rig.review_runtime)
    if rig.land != "off" and not rig.verify:
        problem = f"only what was tested lands by itself, so first set rigs.{name}.verify"
        raise _BadSettingError(f"rigs.{name}.land", problem)
    if rig.executor == "nomad" and not rig.nomad.advertise:
        problem = 'workers must reach this town, so first set nomad.advertise = "HOST:PORT"'
        raise _BadSettingError(f"rigs.{name}.executor", problem)
    _check_nomad(rig.nomad, f"rigs.{name}.nomad")
    if not _BRANCH.fullmatch(rig.land_branch):
        problem = 'write a branch of letters, digits, ".", "-", "_" and "/", outside gtd/'
        raise _BadSettingError(f"rigs.{name}.land_branch", problem)
    for key, example in (("copy", ".env"), ("reuse_caches", "node_modules")):
        for path in map(PurePosixPath, getattr(rig, key)):
            if path.is_absolute() or not path.parts or {"..", ".git"} & set(path.parts):
                problem = f'is not inside the repository; give a relative path such as "{example}"'
                raise _BadSettingError(f"rigs.{name}.{key}", f'"{path}" {problem}')
    return rig


def _check_nomad(nomad: NomadSettings, key: str) -> None:
    if nomad.lease < _SHORTEST_LEASE:
        raise _BadSettingError(f"{key}.lease", 'it is too short; write at least "5s"')
    if nomad.memory < _LEAST_MEMORY:
        raise _BadSettingError(f"{key}.memory", 'it is too small; write at least "10MiB"')


def _chore(name: str, body: dict[str, Any]) -> Chore:
    if name.lower() in ("cleanup", "fetch", "prune"):
        raise _BadSettingError(f"chores.{name}", "a builtin chore has this name; choose another")
    chore = _fill(Chore(), body, f"chores.{name}")
    if not chore.command:
        raise _BadSettingError(f"chores.{name}.command", 'a chore needs one: ["prog", "arg"]')
    if chore.cron and "every" in _folded(body, ""):
        raise _BadSettingError(f"chores.{name}", "it has both every and cron; remove one")
    return msgspec.structs.replace(chore, every=None) if chore.cron else chore


def _schedule(name: str, body: dict[str, Any]) -> Schedule:
    key = f"schedules.{name}"
    schedule = _fill(Schedule(), body, key)
    if not schedule.rig.strip():
        raise _BadSettingError(f"{key}.rig", 'a schedule needs one: rig = "shop"')
    if not schedule.task.strip():
        raise _BadSettingError(f"{key}.task", 'a schedule needs one: task = "what to do"')
    if schedule.cron and schedule.every:
        raise _BadSettingError(key, "it has both every and cron; remove one")
    if not (schedule.cron or schedule.every):
        raise _BadSettingError(key, 'say when, with cron = "0 2 * * mon" or every = "7d"')
    if schedule.every and schedule.every < _SHORTEST_RECURRENCE:
        raise _BadSettingError(f"{key}.every", 'it is too short; write at least "1m"')
    if schedule.priority > _LAST_PRIORITY:
        raise _BadSettingError(f"{key}.priority", f"write 0 to {_LAST_PRIORITY}")
    return schedule


def _check_crons(settings: Settings) -> None:
    for key, table in tables(settings):
        if isinstance(table, Chore | Schedule) and table.cron:
            try:
                cron.check(table.cron)
            except ValueError as error:
                raise _BadSettingError(f"{key}.cron", str(error)) from None


def _convert(doc: Doc, value: object) -> object:
    match doc.kind:
        case "duration" | "pause":
            seconds = units.parse_duration(str(value))
            if doc.kind == "duration" and seconds < _SHORTEST_DURATION:
                raise ValueError(f'{value!r} is too short; write at least "10ms"')
            return seconds
        case "size":
            return 0 if str(value) == "0" else units.parse_size(str(value))
        case "percent":
            return units.parse_percent(str(value))
        case "count" | "positive":
            least = int(doc.kind == "positive")
            if type(value) is int and value >= 2**53:
                raise ValueError("it is too large; write a number of at most 15 digits")
            if type(value) is not int or value < least:
                raise ValueError(f"write a whole number of at least {least}, without quotes")
            return value
        case "flag":
            if not isinstance(value, bool):
                raise ValueError("write true or false, without quotes")
            return value
        case "text" if doc.choices:
            if (choice := _text(value).strip().lower()) not in doc.choices:
                raise ValueError(
                    f"{one_line(repr(value), 60)} is not one of: {', '.join(doc.choices)}"
                )
            return choice
        case "text":
            return _text(value)
        case "hours":
            ranges = _words(value, "") if isinstance(value, list) else (_text(value),)
            return hours.spelled(hours.parse(", ".join(ranges)))
        case "cron":
            return cron.parse(_text(value))
        case "money":
            return units.parse_money(str(value))
        case "time":
            written = value.isoformat() if isinstance(value, time) else _text(value)
            return units.parse_time_of_day(written).isoformat("minutes")
        case "listen":
            return str(listening.parse(str(value) if type(value) is int else _text(value)))
        case "address":
            return str(listening.parse_reachable(_text(value))) if value != "" else ""
        case "constraints":
            given = _words(value, '["attr.cpu.arch = amd64"]')
            return tuple(str(constraints.parse(each)) for each in given)
        case "url":
            return listening.parse_url(_text(value))
        case "urls":
            return _service_urls([value] if isinstance(value, str) else value)
        case "words":
            return _words(value, '["npm", "ci"]')
        case "hosts":
            return tuple(str(hosts.parse(host)) for host in _words(value, '["github.com"]'))
        case "paths":
            return tuple(map(_whole_path, _words(value, '["~/data"]')))
    return _environment(value)


def _words(value: object, example: str) -> tuple[str, ...]:
    if not isinstance(value, list):
        raise ValueError(f"write a list with each word in quotes, such as {example}")
    return tuple(map(_text, value))


def _service_urls(value: object) -> tuple[str, ...]:
    """An error does not quote a URL, since most hold a token."""
    urls = [url.strip() for url in _words(value, '["ntfy://TOPIC"]')]
    if len(urls) > _MOST_URLS:
        raise ValueError(f"give at most {_MOST_URLS}")
    for number, url in enumerate(urls, start=1):
        if not re.match(r"[a-z0-9]{1,32}://", url, re.IGNORECASE):
            raise ValueError(
                f'number {number} does not begin with a service, as "ntfy://TOPIC" does'
            )
    return tuple(dict.fromkeys(urls))


def _whole_path(path: str) -> str:
    if not re.match(r"/+[^/]|~(/|$)", path) or len(path) > _LONGEST_PATH:
        raise ValueError(f"{one_line(repr(path), 60)} must begin with / or ~/, and name a place")
    return path


def _text(value: object) -> str:
    if not isinstance(value, str) or "\0" in value:
        raise ValueError(f"{one_line(repr(value), 60)} is not plain text; put it in quotes")
    if len(value.encode()) > _LONGEST_TEXT:
        raise ValueError(f"it is longer than {_LONGEST_TEXT:,} bytes; put it into a file")
    return value


def _environment(value: object) -> dict[str, str]:
    if not isinstance(value, dict) or not all(
        re.fullmatch(r"[^=\0]{1,256}", name) for name in value
    ):
        raise ValueError('write a table of NAME = "value"')
    return {name: _text(str(v) if type(v) is int else v) for name, v in value.items()}


def tables(value: Value, prefix: str = "") -> Iterator[tuple[str, Value]]:
    """Each table below `value` that holds plain settings, with its dotted name."""
    if documented(type(value)):
        yield prefix, value
    for name in value.__struct_fields__:
        inner, key = getattr(value, name), f"{prefix}.{name}".lstrip(".")
        if isinstance(value, Roles) and (
            (name in ("witness", "dog") and inner == getattr(Roles(), name))
            or (name in _TOWNS_OWN_ROLES and prefix.startswith("rigs."))
        ):
            continue
        if isinstance(inner, Value):
            yield from tables(inner, key)
        elif isinstance(value, Settings):
            for entry, body in inner.items():
                yield from tables(body, f"{key}.{entry}")


def spelled(table: Value) -> dict[str, Any]:
    """A table's settings as they are written in gtd.toml; None for those that are unset."""
    written = {}
    for name, doc in documented(type(table)).items():
        value = getattr(table, name)
        if value is not None and doc.kind in ("duration", "pause"):
            value = units.exact_duration(value)
        elif value is not None and doc.kind == "size":
            short = units.size(value)
            value = short if units.parse_size(short) == value else f"{value}B"
        elif value is not None and doc.kind == "money":
            value = f"${value:.6f}".rstrip("0").rstrip(".")
        elif value is not None and doc.kind == "percent":
            value = f"{value:g}%"
        written[name] = value
    return written


def toml_value(value: object) -> str:
    if isinstance(value, Mapping):
        pairs = ", ".join(f"{toml_value(name)} = {toml_value(v)}" for name, v in value.items())
        return f"{{{pairs}}}"
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(toml_value, value))}]"
    # JSON's strings are TOML's, but for this one character.
    return orjson.dumps(value).decode().replace("\x7f", "\\u007f")
