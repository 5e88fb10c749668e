"""The `status` command, and its tables of concerns and agents."""

import sys
from collections import Counter
from collections.abc import Sequence

import click

from gtctl import output, params
from gtd import __version__
from gtd.api.status import AgentReport, Concern, Status, status
from gtd.base.text import count

# On a terminal, what does not fit on one screen is counted instead.
_MOST_CONCERNS = 5
_FEWEST_ROWS = 12
_QUIET = ("starting", "working", "idle")


@click.command("status")
@click.option("--all", "-a", "everything", is_flag=True, help="Do not shorten it to one screen.")
@params.as_json(Status)
def show_status(everything: bool, as_json: bool) -> None:
    """Show the town, with what needs a person first.

    Exits 0 if all is well, 1 if something needs attention, and 3 if the daemon is not running.

    Example: gtctl status
    """
    town = status(params.forgiving_context())
    if as_json:
        output.print_json(town)
    else:
        _show(town, everything or not sys.stdout.isatty())
    output.exit_with_health(healthy=town.healthy, daemon_running=town.daemon.running)


def show_attention(concerns: Sequence[Concern], most: int | None = None) -> None:
    if not concerns:
        return
    output.say("Needs attention", "red")
    for concern in concerns[:most]:
        known_as = f" [{concern.id}]" if concern.id else ""
        output.concern(concern.reason + known_as, concern.fix)
    if most and len(concerns) > most:
        output.say(f"  and {len(concerns) - most:,} more: gtctl status --all")
    output.say()


def _show(town: Status, everything: bool) -> None:
    show_attention(town.attention, None if everything else _MOST_CONCERNS)
    daemon, remarks, agents = town.daemon, _remarks(town), town.agents
    life = (
        f"daemon {daemon.pid}, up {output.age(daemon.started)}"
        if daemon.answering
        else "no daemon answers"
    )
    verdict = "healthy, " if town.healthy else ""
    output.say(f"{output.home_relative(town.town)}: {verdict}{life}")
    for remark in remarks:
        output.paragraph(remark, "  ")
    output.say()
    above = 3 * min(len(town.attention), _MOST_CONCERNS) + len(remarks) + 6
    room = len(agents) if everything else max(_FEWEST_ROWS, output.height() - above)
    notable_first = sorted(agents, key=lambda a: (a.state in _QUIET, a.role == "polecat"))
    shown = {agent.address for agent in notable_first[:room]}
    show_agents([agent for agent in agents if agent.address in shown])
    if rest := Counter(agent.state for agent in notable_first[room:]):
        by_state = ", ".join(f"{number:,} {state}" for state, number in rest.most_common())
        output.say(f"and {count(rest.total(), 'more agent')} ({by_state}): gtctl status --all")


def _remarks(town: Status) -> list[str]:
    version = town.daemon.version
    remarks = [
        town.paused and "The Deacon is paused, until: gtctl deacon resume",
        town.limited and f"No new agent of that provider starts: {town.limited}",
        town.settings_outdated and "gtd.toml has changed; to use it: gtctl daemon reload",
        version not in (None, __version__)
        and f"The daemon is gtd {version}; to run {__version__}: gtctl daemon restart",
        not town.rigs and "No rigs yet: gtctl rig add NAME PATH_OR_URL",
    ]
    for rig in town.rigs:
        if rig.waiting:
            remarks.append(f"Work is queued in {rig.name}: {rig.waiting}")
        elif rig.state != "active":
            remarks.append(f"{rig.name} is {rig.state}")
    return [remark for remark in remarks if remark]


def show_agents(agents: Sequence[AgentReport], empty: str = "") -> None:
    rows = (
        [a.address, a.state, output.age(a.since), a.pid or a.host, a.hook, a.cause] for a in agents
    )
    where = "PID/HOST" if any(agent.host for agent in agents) else "PID"
    output.table(f"AGENT STATE FOR {where} HOOK DETAIL", rows, empty)
