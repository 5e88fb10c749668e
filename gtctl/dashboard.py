"""One screen of `top`. All text goes in as Text, so none is read as markup."""

from collections import Counter
from collections.abc import Iterable

from rich.text import Text

from gtctl import output, usage
from gtctl.logs import event_line
from gtd.api.top import AgentLoad, TopReport
from gtd.api.usage import UsageReport
from gtd.base.text import count, one_line
from gtd.runs.prices import dollars
from gtd.town.units import epoch_of, money, size

_SHORT_STATES = {"unreachable": "cut off"}
_KEYS = "↑↓ select   enter attach   r watch   w why   q quit"
_MOST_CONCERNS = 2
_LEAST_EVENTS = 4
_WIDEST_ADDRESS = 28


def _line(parts: Iterable[tuple[str, str]], width: int) -> Text:
    line = Text.assemble(*parts)
    line.truncate(width, overflow="ellipsis")
    return line


def _short_age(moment: str | None) -> str:
    """An age in its largest unit only, such as 3h."""
    age = output.age(moment)
    unit = next((at for at, letter in enumerate(age) if letter.isalpha()), -1)
    return age[: unit + 1]


def _name(agent: AgentLoad) -> str:
    return one_line(agent.address.replace("/polecats/", "/"), _WIDEST_ADDRESS)


def _header(report: TopReport, width: int) -> list[Text]:
    daemon, agents = report.daemon, report.agents
    verdict = ("healthy", "green") if report.healthy else ("needs attention", "red")
    life = f"daemon up {output.age(daemon.started)}" if daemon.answering else "no daemon"
    states = Counter(agent.state for agent in agents if agent.role == "polecat")
    by_state = ", ".join(f"{number} {state}" for state, number in states.most_common())
    totals = [
        count(states.total(), "polecat") + (f" ({by_state})" if by_state else ""),
        f"{output.brief(sum(agent.tokens for agent in agents))} tokens",
        size(sum(agent.memory_bytes or 0 for agent in agents)),
    ]
    if report.today and report.today.runs and report.today.cost_at_least is None:
        totals.append("cost unknown")
    town = one_line(output.home_relative(report.town), 4096)
    town = town if len(town) <= width // 2 else "…" + town[-(width // 2) :]
    lines = [
        _line([(town, "bold"), ("   ", ""), verdict, (f"   {life}", "")], width),
        _line([("   ".join(totals), "")], width),
    ]
    if report.today and report.today.cost_at_least is not None:
        lines.append(_line([(_today(report.today), "")], width))
    for concern in report.attention[:_MOST_CONCERNS]:
        lines.append(_line([("! ", "red"), (one_line(concern.reason, 400), "")], width))
        lines.append(_line([(f"  → {one_line(concern.fix, 400)}", "cyan")], width))
    if (more := len(report.attention) - _MOST_CONCERNS) > 0:
        lines.append(_line([(f"  and {more} more: gtctl status", "")], width))
    return lines


def _today(today: UsageReport) -> str:
    total = f"today {dollars(today)}" + (" at API prices" if today.subscription else "")
    rigs = usage.largest((row.rig, row) for row in today.rigs) if today.rigs[1:] else ""
    models = usage.largest((row.model, row) for row in today.models)
    return "   ".join(filter(None, [total, rigs, models]))


def _cost(agent: AgentLoad) -> str:
    if agent.cost is not None:
        return money(agent.cost)
    if (agent.cost_at_least or 0.0) >= 0.01:
        return f"≥{money(agent.cost_at_least or 0.0)}"
    return "unknown" if agent.hook or agent.tokens else "-"


def _columns(
    name_width: int, name: str, state: str, *figures: str, cost: str
) -> tuple[str, str, str]:
    """The column of costs is left out while none is known."""
    cells = "".join(f"{f:>6}" for f in figures) + (cost and f"{cost:>9}")
    return f"{name:{name_width}} ", f"{state:8}", cells + "  "


def _agent_line(agent: AgentLoad, name_width: int, width: int, *, priced: bool) -> Text:
    cpu, memory = agent.cpu_percent, agent.memory_bytes
    name, state, figures = _columns(
        name_width,
        _name(agent),
        _SHORT_STATES.get(agent.state, agent.state),
        _short_age(agent.last_progress) if agent.keeper_pid or agent.host else "-",
        output.brief(agent.tokens) if agent.tokens else "-",
        "-" if cpu is None else f"{cpu:.0f}%",
        "-" if memory is None else f"{memory / 2**20:.0f}M",
        cost=_cost(agent) if priced else "",
    )
    task = " ".join(filter(None, [agent.host and f"@{agent.host}", agent.hook, agent.task]))
    cause = one_line(agent.cause, 300)
    parts = [(name, ""), (state, output.COLOURS.get(agent.state, "")), (figures, "")]
    parts += [(one_line(task, 400), ""), (f" ({cause})", "dim")] if task else [(cause, "dim")]
    return _line(parts, width)


def screen(
    report: TopReport, width: int, height: int | None, selected: int | None = None
) -> list[Text]:
    """The lines of one screen. Given a height, they fit it, with the selected agent in view."""
    agents, lines = report.agents, _header(report, width)
    name_width = max(len(_name(agent)) for agent in agents)
    priced = any(agent.cost_at_least is not None for agent in agents)
    names = ("AGENT", "STATE", "LAST", "TOKEN", "CPU", "MEM")
    titles = _columns(name_width, *names, cost="COST" if priced else "")
    lines += [Text(), _line([("".join(titles) + "TASK", "bold")], width)]
    # Below the agents: a blank line, the events with their title, and the keys.
    spare = len(agents) if height is None else height - len(lines) - 3
    room = max(1, min(len(agents), spare if height is None else spare - _LEAST_EVENTS))
    first = max(0, (selected or 0) - room + 1)
    for index, agent in enumerate(agents[first : first + room], start=first):
        lines.append(_agent_line(agent, name_width, width, priced=priced))
        if index == selected:
            lines[-1].truncate(width, pad=True)
            lines[-1].stylize("reverse")
    position = f"{first + 1}-{first + room} of {len(agents)} agents" if room < len(agents) else ""
    lines += [_line([(position, "dim")], width), _line([("EVENTS", "bold")], width)]
    events = sorted(report.events, key=lambda event: epoch_of(event["time"]))
    shown = 10 if height is None else max(0, spare - room)
    for event in events[max(0, len(events) - shown) :]:
        lines.append(_line([(event_line(event).replace("/polecats/", "/"), "")], width))
    if height is None:
        return lines
    return [*(lines + [Text()] * height)[: height - 1], _line([(_KEYS, "dim")], width)]
