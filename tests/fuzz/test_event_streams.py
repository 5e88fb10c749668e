"""Whatever a program says or stores, its keeper and driver live, and report plain facts."""

import asyncio
import math
import shutil
import time
from contextlib import suppress
from types import SimpleNamespace

import msgspec
import orjson
import pytest
from hypothesis import given

from gtd.base import lines
from gtd.base.rundir import RunDir
from gtd.keeper.evidence import Evidence
from gtd.runs.prices import price
from gtd.runtimes.acp.agent import AcpAgent
from gtd.runtimes.claude.reader import STATUS_LINE
from gtd.runtimes.codex.agent import Codex
from gtd.runtimes.codex.failures import failure_of
from gtd.runtimes.contract import runtime_named
from gtd.runtimes.driver import asking, conversation
from gtd.runtimes.driver.program import Crashed, Order, TurnFailed, UnknownSession
from gtd.runtimes.driver.reader import CONVERSATION, FACTS
from gtd.runtimes.driver.report import RunReport
from gtd.runtimes.gemini import messages
from gtd.runtimes.gemini.agent import GeminiAgent
from gtd.runtimes.opencode.agent import OpenCodeAgent
from tests.fuzz import samples
from tests.fuzz.inputs import LONG, as_json, bounded_work, fuzz, fuzzed, is_plain, joined, pumped
from tests.support.town import PATIENCE


@pytest.fixture
def new_run(tmp_path, monkeypatch):
    """Makes an empty run, whose folder is also the home of each program."""
    run = RunDir(tmp_path / "run")
    for name in ("HOME", "CODEX_HOME", "GEMINI_CLI_HOME"):
        monkeypatch.setenv(name, str(run.path))

    def make():
        shutil.rmtree(run.path, ignore_errors=True)
        run.spool.mkdir(parents=True)
        return run

    return make


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def evidence_for(name, run):
    """As the keeper of a sandboxed run has it, so that no path leads out of the run's folder."""
    home = str(run.path)
    spec = {"reader": runtime_named(name).reader, "output_is_progress": False, "offsets": {}}
    spec |= {"claude_home": home, "sandbox": {"home": home}, "cwd": "/work"}
    return Evidence(run, spec, SimpleNamespace(pid=7))


def status_from(name, evidence):
    """What the daemon makes of the evidence. It has to reach the daemon, and be stored there."""
    with bounded_work():
        evidence.refresh()
    line = lines.encode({"op": "evidence", "evidence": evidence.report()})
    assert len(line) < lines.MAX_REPORT
    status = runtime_named(name).status(orjson.loads(line)["evidence"]["claude"])
    assert orjson.dumps(msgspec.to_builtins(status))
    texts = [status.cause, status.tool, status.last_error, status.session]
    assert all(is_plain(text) and len(text) < 1000 for text in texts)
    assert all(0 <= (price(calls) or 0) < math.inf for calls in status.calls)
    return status


@fuzzed(
    hooks=samples.CLAUDE_HOOKS,
    status=tuple(samples.CLAUDE_STATUSES),
    status_line=(samples.CLAUDE_STATUS_LINE,),
    found=[
        ("hooks", 0, "transcript_path", "<home>/projects/\0/s1.jsonl"),
        ("hooks", 2, "tool_name", None),
        ("hooks", 7, "tool_calls", 0, "tool_input", "command", "<deep>"),
        ("hooks", 9, "error", "\ud800"),
        ("status", 0, "status", LONG),
        ("status", 1, "waitingFor", "\ud800"),
    ],
)
def test_claudes_hooks_and_status_files(new_run, hooks, status, status_line):
    evidence = evidence_for("claude", run := new_run())
    evidence.saw_output(status)
    write(run.path / "sessions/7.json", status)
    write(run.spool / STATUS_LINE, status_line)
    status_from("claude", evidence)
    for number, hook in enumerate(hooks):
        write(run.spool / str(number), hook.replace(b"<home>", bytes(run.path)))
        assert "/" not in status_from("claude", evidence).session


def claude_with_session(run):
    evidence = evidence_for("claude", run)
    write(run.spool / "0", as_json(samples.CLAUDE_HOOKS[0]).replace(b"<home>", bytes(run.path)))
    return evidence, run.path / "projects/shop/s1.jsonl"


@pytest.mark.parametrize("letter", ["x", '"', "😀"])
def test_no_number_of_models_makes_the_evidence_too_long_for_the_daemon(new_run, letter):
    evidence, transcript = claude_with_session(new_run())
    line = as_json(samples.CLAUDE_TRANSCRIPT[1])
    names = (as_json(f"{number}{letter * 300}")[1:-1] for number in range(300))
    write(transcript, joined(line.replace(b"<n>", name) for name in names))
    evidence.refresh()
    assert len(lines.encode(evidence.report())) < lines.MAX_REPORT


@fuzzed(
    entries=samples.CLAUDE_TRANSCRIPT,
    found=[("entries", 2, "quotaLimits", "resetsAt", odd) for odd in (math.nan, 1e308)],
)
def test_claudes_transcript_hides_no_agent_however_far_it_is_written(new_run, entries):
    evidence, transcript = claude_with_session(new_run())
    for count in range(len(entries)):
        write(transcript, joined(entries[: count + 1]) + joined(entries[count + 1 :])[:9])
        assert status_from("claude", evidence).activity != "unknown"
    for entry in entries:
        assert all(map(is_plain, runtime_named("claude").transcript_lines(entry)))


@fuzzed(reports=[samples.DRIVER_FACTS], entry=(samples.DRIVER_ENTRY,))
def test_what_an_agent_writes_over_its_drivers_files(new_run, reports, entry):
    evidence = evidence_for("codex", run := new_run())
    for report in reports:
        write(run.spool / FACTS, report)
        assert not status_from("codex", evidence).session.startswith(("-", "/"))
    assert all(map(is_plain, runtime_named("codex").transcript_lines(entry)))
    printed = joined([*(b'{"facts": %s}' % report for report in reports), entry])
    assert isinstance(asking.answer_in(printed).text, str)


class Report(RunReport):
    def __init__(self, run):
        super().__init__("", run)
        self.screen = ""

    def print(self, text):
        self.screen += text


def driven(name, run, talk):
    """Let `talk` use a report as a driver does, and check all that the driver then shows."""
    report, unhandled = Report(run), []

    async def drive():
        asyncio.get_running_loop().set_exception_handler(lambda _, lost: unhandled.append(lost))
        await asyncio.wait_for(talk(report), PATIENCE)
        report.publish()

    with bounded_work():
        asyncio.run(drive())
    assert [lost for lost in unhandled if not isinstance(lost.get("exception"), OSError)] == []
    assert is_plain(report.screen)
    with suppress(FileNotFoundError):
        for entry in (run.spool / CONVERSATION).read_bytes().splitlines():
            assert orjson.loads(entry)["kind"] in conversation.MARKS
    status = status_from(name, evidence_for(name, run))
    # Its own driver's report is always understood, though it may say that the program is not.
    assert status.activity != "unknown" or status.cause == report.facts.get("unreadable")


def turns_of(make, script, run):
    """Two turns with a program that is this shell script. They may fail only in the known ways."""

    async def talk(report):
        order = Order(["sh", "-c", f'cd "$0"; {script}', str(run.path)], permissions="skip")
        program = make(order, report)
        try:
            for _ in range(2):
                report.turn_began()
                try:
                    await program.turn("Write the cart")
                except TurnFailed as failure:
                    report.turn_ended(failure)
                else:
                    report.turn_ended(None)
        except (Crashed, UnknownSession) as error:
            report.note(str(error))
        finally:
            await program.close()

    return talk


@fuzzed(
    start=(samples.CODEX_START,),
    events=samples.CODEX_EVENTS,
    end=samples.CODEX_ENDS,
    stored=samples.CODEX_SESSION_FILE,
    found=[
        *(("start", 0, "thread_id", odd) for odd in ([None], "\0", "**x")),
        ("events", 0, "item", "command", None),
    ],
)
def test_codexs_events_and_session_file(new_run, start, events, end, stored):
    run = new_run()
    write(run.path / "events", joined([start, *events, end]))
    write(run.path / "sessions/2027/01/02/rollout-1-s1.jsonl", joined(stored))
    driven("codex", run, turns_of(Codex, "cat - >/dev/null; cat events", run))


def acp_script(run, hello, session, rest):
    """After an answer that may never count as one, it says no more, so nothing waits for ever."""
    steps = []
    for number, said in enumerate([[hello], [session], rest]):
        write(run.path / str(number), joined(said))
        steps.append(f"read -r _; cat {number}")
        if number < 2 and not is_answer(said[0], number):
            break
    return "; ".join([*steps, "exec cat >/dev/null"])


@fuzzed(
    hello=(samples.ACP_HELLO,),
    session=(samples.ACP_SESSION,),
    updates=samples.ACP_UPDATES,
    end=samples.ACP_ENDS,
    found=[
        ("session", 0, "result", "sessionId", LONG),
        ("updates", 4, "params", "update", "cost", "amount", math.inf),
        ("updates", 4, "params", "update", "cumulativeUsage", "totalTokens", 10**400),
        ("end", 1, "error", "code", "429"),
        ("end", 1, "error", "code", [None]),
    ],
)
def test_the_agent_client_protocol(new_run, hello, session, updates, end):
    script = acp_script(run := new_run(), hello, session, [*updates, end])
    driven("acp", run, turns_of(AcpAgent, script, run))


@fuzzed(
    session=(samples.ACP_SESSION,),
    end=samples.ACP_ENDS,
    chat=[samples.GEMINI_CHAT],
    found=[("session", 0, "result", "sessionId", "**x"), ("chat", 0, "<deeper>")],
)
def test_what_gemini_adds_to_the_protocol(new_run, session, end, chat):
    run, stored = new_run(), ".gemini/tmp/shop/chats/session-1-s1.jsonl"
    write(run.path / "chat", joined(chat))
    write(run.path / stored, b"")
    script = acp_script(run, as_json(samples.ACP_HELLO), session, [end])
    script = script.replace("cat 2", f"cat chat >{stored}; cat 2")
    driven("gemini", run, turns_of(GeminiAgent, script, run))


def is_answer(line, number):
    with suppress(ValueError, TypeError, KeyError):
        message = orjson.loads(line)
        return type(message["id"]) is int and message["id"] == number and bool(message["result"])
    return False


@fuzzed(
    events=samples.OPENCODE_EVENTS,
    found=[
        ("events", 1, "properties", "part", "cost", -1),
        ("events", 3, "properties", "status", "next", math.inf),
        ("events", 5, "properties", "permission", None),
    ],
)
def test_opencodes_events(new_run, events):
    async def talk(report):
        program = OpenCodeAgent(Order([], permissions="skip"), report)
        program._server = SimpleNamespace(post=lambda *_: asyncio.sleep(0, True))
        report.began("s1")
        for event in events:
            program._take(samples.loaded(event))
            await asyncio.gather(*program._tasks)
        report.turn_ended(program._gave_up or program._error)

    driven("opencode", new_run(), talk)


WORDS = [
    '{"error"',
    '"message":',
    '"',
    "\\",
    " ",
    "1",
    ".",
    "s",
    "retry in ",
    "status ",
    "\x1b",
    "[",
]


@fuzz
@given(pumped([*WORDS, "]", "P", "\r", "\n", "again at ", "usage limit"]))
def test_no_long_text_takes_for_ever(text):
    with bounded_work():
        assert len(messages.plain(text[:1000])) <= len(text)
        assert (messages.seconds_to_wait(text[:1000]) or 1) > 0
        assert failure_of(text, "", [], time.time()).text == text
        assert all(map(is_plain, conversation.lines_of("text", text)))
