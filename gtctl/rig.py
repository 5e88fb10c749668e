"""The `rig` commands: the repositories that a town works on."""

import os
import sys

import click
from msgspec.structs import replace

from gtctl import agent, output, params
from gtctl.status import show_agents
from gtd.api import agents, rigs, sandbox
from gtd.api.rigs import RigChanged, RigRemoved, RigReport, RigStateReport, RigTrusted
from gtd.base.errors import GtdError, UsageError
from gtd.context import Context, look_at_fleet
from gtd.git.origin import without_secret
from gtd.runtimes.contract import program_problem, program_table, runtime_of
from gtd.town.holds import RigState
from gtd.town.rigs import Rig

_name = click.argument("name", metavar="RIG", type=params.RIG)
_unattended = click.option(
    "--unattended",
    is_flag=True,
    help="Find and try the rig's setup and verify; turn the sandbox and landing on.",
)
_UNCHANGED = sandbox.Unattended((), ())


@click.group()
def rig() -> None:
    """Add, repoint, hold and remove rigs: your repositories.

    Example: gtctl rig add shop ~/src/shop
    """


@rig.command()
@click.argument("name")
@click.argument("source", type=click.Path())
@click.option(
    "--base", metavar="BRANCH", help="The branch that work starts from. Default: the source's."
)
@agent.trust_option
@_unattended
@params.as_json(RigChanged)
def add(
    name: str, source: str, base: str | None, trusted: bool, unattended: bool, as_json: bool
) -> None:
    """Add a git repository, by path or URL.

    The town keeps a clone of its own; your files are never changed. What will not work as it does
    in your checkout is named, with what to type.

    Example: gtctl rig add shop ~/src/shop --unattended
    """
    context = params.town_context()
    if unattended:
        sandbox.require_sandbox(context, name, os.environ)
    with output.progress(f"Fetching {without_secret(source)}"):
        added = rigs.add(context, name, source, base)
    if not (unattended or trusted or as_json):
        unattended = _offer_unattended(context, name)
    context, made = _make_unattended(context, added) if unattended else (context, _UNCHANGED)
    role, approved, advice = context.settings.role("polecat", name), [], []
    if trusted or not context.settings.rig(name).sandbox.enabled:
        trusted = agent.offer_trust(role, added.repo, trusted, f"gtctl rig trust {name}")
        approved = agents.settle_start(context, added) if trusted else []
    if not context.settings.rig(name).sandbox.enabled:
        advice = runtime_of(role).advice(role, f"rigs.{name}.roles.polecat", context.town.config)
        advice += [f"Or let them do anything, in a sandbox: {_later(name)}"] if advice else []
    rigs.await_witness(context)
    fleet = look_at_fleet(context)
    table = program_table(context.settings, "polecat", name)
    if problem := program_problem(role, table, fleet.search_path):
        output.warn(problem)
    lines = [f"Added {name}; work starts from its branch {added.base}.", *approved, *advice]
    lines.append(f'Next: {"" if fleet.pid else "gtctl up, then: "}gtctl sling {name} "what to do"')
    _show_change(as_json, rigs.changed(context, added, fleet), lines, made)


def _later(name: str) -> str:
    return f"gtctl rig set {name} --unattended"


def _offer_unattended(context: Context, name: str) -> bool:
    if context.settings.rig(name).sandbox.enabled or not (
        sys.stdin.isatty() and sys.stderr.isatty()
    ):
        return False
    question = (
        "Agents can work without ever asking you, in a sandbox that keeps them from your files.\n"
        "Their work is then tested and landed on a branch, gtd-landed, in your repository.\n"
        "Set that up, and try the project's own set-up and tests in it now?"
    )
    if not click.confirm(question, err=True):
        return False
    try:
        sandbox.require_sandbox(context, name, os.environ)
    except GtdError as error:
        output.warn(f"{error}\nThen: {_later(name)}")
        return False
    return True


def _make_unattended(context: Context, known: Rig) -> tuple[Context, sandbox.Unattended]:
    made = sandbox.make_unattended(context, known, output.note)
    return params.town_context(), made


def _show_change(
    as_json: bool, report: RigChanged, lines: list[str], made: sandbox.Unattended
) -> None:
    """Print the first line, what was written, the rig's problems, then the other lines."""
    report = replace(report, written=made.written, problems=[*made.problems, *report.problems])
    output.result(as_json, report, lines[0])
    if not as_json:
        if made.written:
            output.say(f"Written to {params.existing_town().config}, for [rigs.{report.id}]:")
        for line in made.written:
            output.say(f"  {line}")
        for problem in report.problems:
            output.concern(problem.detail, problem.fix or "")
        for line in lines[1:]:
            output.say(line)
    if made.written and any(problem.status == "fail" for problem in report.problems):
        sys.exit(1)


@rig.command("set")
@_name
@click.option("--source", type=click.Path(), help="The path or URL that the repository has now.")
@click.option("--base", metavar="BRANCH", help="The branch that new work starts from.")
@_unattended
@params.as_json(RigChanged)
def set_rig(
    name: str, source: str | None, base: str | None, unattended: bool, as_json: bool
) -> None:
    """Point a rig at another source or base, or make it unattended.

    Its items and branches stay. Those that were set aside until this was done are tried again.

    Example: gtctl rig set shop --source ~/code/shop --base main
    """
    if source is None and base is None and not unattended:
        raise UsageError("give --source, --base or --unattended. See: gtctl rig list")
    context = params.town_context()
    known = params.known_rig(context, name)
    if unattended:
        sandbox.require_sandbox(context, known.name, os.environ)
    retried, made = [], _UNCHANGED
    with output.progress(f"Fetching {without_secret(source or known.source)}"):
        if source is not None or base is not None:
            retried = rigs.repoint(context, known, source, base)
        else:
            rigs.fetch(context, known)
    if unattended:
        context, made = _make_unattended(context, params.known_rig(context, name))
    report = rigs.changed(context, params.known_rig(context, name), look_at_fleet(context), retried)
    lines = [f"Work in {report.id} starts from the branch {report.base} of {report.source}."]
    if retried:
        lines.append(f"Trying again: {', '.join(retried)}.")
    _show_change(as_json, report, lines, made)


@rig.command("trust")
@_name
@params.as_json(RigTrusted)
def trust_rig(name: str, as_json: bool) -> None:
    """Record a rig as trusted with Claude Code.

    Example: gtctl rig trust shop
    """
    report, approved = rigs.trust(params.town_context(), name)
    output.result(as_json, report, "\n".join([f"Claude Code trusts {report.id}.", *approved]))


@rig.command("list")
@params.as_json(list[RigReport])
def list_rigs(as_json: bool) -> None:
    """List the rigs.

    Example: gtctl rig list
    """

    def cells(report: RigReport) -> list[object]:
        witness = "stopped" if report.witness.held else report.witness.health
        polecats = f"{len(report.polecats)}/{report.limit}"
        return [report.name, report.state, witness, polecats, report.base, report.source]

    found = rigs.reports(params.forgiving_context())
    empty = "No rigs yet: gtctl rig add NAME PATH_OR_URL"
    output.listing(as_json, found, "RIG STATE WITNESS POLECATS BASE SOURCE", cells, empty)


@rig.command()
@_name
@params.as_json(RigReport)
def status(name: str, as_json: bool) -> None:
    """Show a rig's Witness and polecats.

    Example: gtctl rig status shop
    """
    context = params.forgiving_context()
    fleet = look_at_fleet(context)
    report = rigs.report(context, params.known_rig(context, name), fleet)
    witness = report.witness
    if as_json:
        output.print_json(report)
    else:
        output.fields(
            [
                ("Rig", f"{report.name}, {report.state}"),
                ("Source", report.source),
                ("Base", report.base),
                ("Witness", witness.held or f"{witness.health}: {witness.cause}"),
                ("Last ping", f"{output.ago(witness.last_ping)}, {witness.missed} missed"),
                ("Queued work", report.waiting),
            ]
        )
        output.say()
        show_agents(report.polecats, "No polecats.")
    output.exit_with_health(healthy=not witness.needs_attention, daemon_running=bool(fleet.pid))


def _change_state(
    name: str, as_json: bool, state: RigState, *, only_from: RigState | None = None
) -> None:
    context = params.forgiving_context()
    known = params.known_rig(context, name)
    with output.progress(f"Waiting for the agents of {known.name}"):
        report = rigs.change_state(context, known, state, only_from=only_from)
    output.result(as_json, report, f"{report.id} is {report.state}.")


@rig.command()
@_name
@params.as_json(RigStateReport)
def park(name: str, as_json: bool) -> None:
    """Take no new work, but finish what is begun.

    Example: gtctl rig park shop
    """
    _change_state(name, as_json, "parked")


@rig.command()
@_name
@params.as_json(RigStateReport)
def unpark(name: str, as_json: bool) -> None:
    """Take new work again.

    Example: gtctl rig unpark shop
    """
    _change_state(name, as_json, "active", only_from="parked")


@rig.command()
@_name
@params.as_json(RigStateReport)
def dock(name: str, as_json: bool) -> None:
    """Stop all of a rig's agents, and skip it on patrols.

    Example: gtctl rig dock shop
    """
    _change_state(name, as_json, "docked")


@rig.command()
@_name
@params.as_json(RigStateReport)
def undock(name: str, as_json: bool) -> None:
    """Put a docked rig back to work.

    Example: gtctl rig undock shop
    """
    _change_state(name, as_json, "active", only_from="docked")


@rig.command()
@_name
@params.dry_run
@params.as_json(RigRemoved)
def remove(name: str, dry_run: bool, as_json: bool) -> None:
    """Remove a rig that has no unfinished items.

    Its directory is deleted only if the source has everything that is in it.

    Example: gtctl rig remove shop --dry-run
    """
    context = params.town_context()
    known = params.known_rig(context, name)
    with output.progress(f"Comparing {known.name} with its source"):
        kept = rigs.remove(context, known, dry_run=dry_run)
    verb, home = "Would remove" if dry_run else "Removed", context.town.root / known.name
    sentence = f"{verb} {known.name} with {home}."
    if kept:
        sentence = f"{verb} {known.name}; {home} stays: {'; '.join(kept[:10])}."
    output.result(as_json, RigRemoved(known.name, dry_run, not kept, kept), sentence)
