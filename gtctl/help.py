"""The `help` and `completion` commands, and the manual, which is Markdown made from the code.

A line such as {{commands}} in pages/ is filled from the code. The pages are rendered here,
because `man` does not find them inside every venv.
"""

import inspect
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import click
from click import shell_completion
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from msgspec.structs import replace
from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from gtctl import output
from gtctl.main import SECTIONS, gtctl
from gtd import config
from gtd.base import errors
from gtd.base.errors import UsageError
from gtd.town.settings import Chore, Doc, RigSettings, Roles, Schedule, Settings

_PAGES = Path(__file__).with_name("pages")
Font = Literal["plain", "bold", "italic"]
Words = list[tuple[str, Font]]
_FONTS: dict[str, Font] = {"code_inline": "bold", "strong": "bold", "em": "italic"}
_WIDEST = 100


class Page(NamedTuple):
    name: str
    section: int
    topic: str
    summary: str


PAGES = (
    Page("gtctl", 1, "commands", "control a town of coding agents"),
    Page("gtd.toml", 5, "settings", "the settings of a town"),
    Page("gtd-watchdog", 7, "watchdog", "who watches whom, and by which rules"),
    Page("gtd", 8, "gtd", "the daemon that keeps a town of coding agents working"),
)
_TOPICS = {
    name: page for page in PAGES for name in (page.topic, page.name, f"{page.name}({page.section})")
}


def markdown(page: Page) -> str:
    parts = {"commands": _commands, "settings": _settings, "exits": _exits}
    parts |= {"gtctl-options": lambda: _options(gtctl), "gtd-options": _daemon_options}
    source = (_PAGES / f"{page.topic}.md").read_text(encoding="utf-8")
    return re.sub(r"^\{\{(.+)\}\}$", lambda found: parts[found[1]](), source, flags=re.MULTILINE)


def _prose(text: str) -> str:
    """Plain text as Markdown: everything but `code` is escaped."""
    pieces = re.split(r"(`[^`]*`)", " ".join(text.split()))
    escaped = (p if p.startswith("`") else re.sub(r"([\\*<\[])", r"\\\1", p) for p in pieces)
    return "".join(escaped)


def _markdown_table(header: tuple[str, str], rows: Iterable[tuple[str, str]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, *rows)]
    return "\n".join(f"| {line} |" for line in [lines[0], "--- | ---", *lines[1:]])


def _options(command: click.Command) -> str:
    context = click.Context(command)
    records = (p.get_help_record(context) for p in command.params if isinstance(p, click.Option))
    rows = [(f"`{record[0]}`", _prose(record[1])) for record in records if record]
    return _markdown_table(("Option", "Meaning"), rows) if rows else ""


def _daemon_options() -> str:
    from gtd.daemon.main import main

    return _options(main)


def walk(command: click.Command, path: str) -> Iterator[tuple[str, click.Command]]:
    """A command and all below it that are meant for people, each with its full name."""
    if not command.hidden:
        yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.commands or command.list_commands(context):
            if inner := command.get_command(context, name):
                yield from walk(inner, f"{path} {name}")


def _command(path: str, command: click.Command) -> Iterator[str]:
    usage = command.collect_usage_pieces(click.Context(command))
    grouping = isinstance(command, click.Group)
    yield f"### {_prose(' '.join([path, *([] if grouping else usage[1:])]))}"
    paragraphs = inspect.cleandoc(command.help or "").split("\n\n")
    examples = [text for text in paragraphs if text.lstrip("\b\n").startswith("Example")]
    for text in paragraphs:
        if text not in examples:
            yield f"```\n{text[2:]}\n```" if text.startswith("\b") else _prose(text)
    if not grouping:
        yield _options(command)
        for text in examples:
            lines = text.partition(":")[2].strip().splitlines()
            yield "\n".join(["```", *(f"$ {line.strip()}" for line in lines), "```"])


def _commands() -> str:
    blocks, context = [], click.Context(gtctl)
    for title, section in SECTIONS.items():
        blocks.append(f"## Commands: {title}")
        for name in " ".join(section.values()).split():
            if command := gtctl.get_command(context, name):
                for path, inner in walk(command, f"gtctl {name}"):
                    blocks += _command(path, inner)
    return "\n\n".join(filter(None, blocks))


def _exits() -> str:
    kinds = (errors.GtdError, errors.UsageError, errors.DaemonDownError)
    rows = [(f"`{kind.exit_code}`", _prose(kind.__doc__ or "")) for kind in kinds]
    return _markdown_table(("Status", "Meaning"), [("`0`", "Done, or healthy."), *rows])


def _setting(name: str, value: object, doc: Doc) -> tuple[str, str]:
    names = {"pause": "duration", "positive": "count"} | dict.fromkeys(
        ("words", "hosts", "paths", "constraints"), "list"
    )
    kind = names.get(doc.kind, doc.kind)
    spelled = (
        f"`{name}` ({kind}, unset)" if value is None else f"`{name} = {config.toml_value(value)}`"
    )
    choices = ", ".join(f"`{choice}`" for choice in doc.choices)
    return spelled, _prose(doc.text) + (f" One of {choices}." if choices else "")


def _settings() -> str:
    # The same on every system; the text of daemon.keepers names the exception.
    daemon = replace(Settings().daemon, keepers="fork")
    everything = Settings(
        daemon=daemon,
        chores={"NAME": Chore()},
        schedules={"NAME": Schedule()},
        rigs={"NAME": RigSettings()},
    )
    blocks = []
    for name, table in config.tables(everything):
        repeated = name.startswith("rigs.NAME.") or (
            name.startswith("roles.") and table is not everything.roles.polecat
        )
        if repeated:
            continue
        docs = config.documented(type(table))
        rows = (_setting(key, value, docs[key]) for key, value in config.spelled(table).items())
        blocks.append(f"### `[{name.replace('roles.polecat', 'roles.ROLE')}]`")
        if name == "roles.polecat":
            blocks.append(f"ROLE is one of {', '.join(f'`{r}`' for r in Roles.__struct_fields__)}.")
        blocks.append(_markdown_table(("Setting and default", "Meaning"), rows))
    return "\n\n".join(blocks)


class Heading(NamedTuple):
    level: int
    text: str


class Paragraph(NamedTuple):
    words: Words


class Entry(NamedTuple):
    """A term with its meaning; without a term, an item of a list."""

    term: Words
    words: Words


class Code(NamedTuple):
    lines: list[str]


class Grid(NamedTuple):
    rows: list[list[Words]]


Block = Heading | Paragraph | Entry | Code | Grid


def plain(words: Words) -> str:
    return "".join(text for text, _ in words)


def _words(node: SyntaxTreeNode, font: Font = "plain") -> Words:
    font = _FONTS.get(node.type, font)
    if node.children:
        return [word for child in node.children for word in _words(child, font)]
    return [(" " if node.type == "softbreak" else node.content, font)]


def parse(markdown: str) -> Iterator[Block]:
    """The blocks of a page, without its title: a man page has its own."""
    for node in SyntaxTreeNode(MarkdownIt().enable("table").parse(markdown)).children:
        if node.type == "heading" and node.tag != "h1":
            yield Heading(int(node.tag[1]), plain(_words(node)))
        elif node.type == "paragraph":
            yield Paragraph(_words(node))
        elif node.type in ("fence", "code_block"):
            yield Code(node.content.splitlines())
        elif node.type in ("bullet_list", "ordered_list"):
            yield from (Entry([], _words(item)) for item in node.children)
        elif node.type == "table":
            lines = (row for part in node.children for row in part.children)
            rows = [[_words(cell) for cell in row.children] for row in lines]
            if len(rows[0]) == 2:
                yield from (Entry(term, meaning) for term, meaning in rows[1:])
            else:
                yield Grid(rows)


def _text(words: Words) -> Text:
    return Text.assemble(*((text, "" if font == "plain" else font) for text, font in words))


def _parts(block: Block) -> list[tuple[int, RenderableType]]:
    """What to print for a block, each part with its indent."""
    match block:
        case Heading(level, text):
            return [(0, Text(text.upper(), "bold"))] if level == 2 else [(2, Text(text, "bold"))]
        case Paragraph(words):
            return [(4, _text(words))]
        case Entry([], words):
            return [(4, Text("- ") + _text(words))]
        case Entry(term, words):
            return [(4, _text(term)), (8, _text(words))]
        case Code(lines):
            return [(6, Text("\n".join(lines)))]
    columns = (Column(_text(title), overflow="fold") for title in block.rows[0])
    table = Table(*columns, box=box.SQUARE, show_lines=True)
    for row in block.rows[1:]:
        table.add_row(*map(_text, row))
    return [(2, table)]


def render(page: Page, width: int, *, styled: bool) -> str:
    console = Console(width=width, force_terminal=True, color_system="standard" if styled else None)
    before: Block | None = None
    with console.capture() as captured:
        console.print(Text(f"{page.name}({page.section}) - {page.summary}", "bold"))
        for block in parse(markdown(page)):
            listed = isinstance(block, Entry) and isinstance(before, Entry)
            opening = isinstance(before, Heading) and not isinstance(block, Heading)
            if not (listed or opening):
                console.print()
            for indent, part in _parts(block):
                console.print(Padding.indent(part, indent))
            before = block
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def _complete(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    root = ctx.find_root()
    commands = root.command.list_commands(root) if isinstance(root.command, click.Group) else []
    return [n for n in (*(page.topic for page in PAGES), *commands) if n.startswith(incomplete)]


@click.command("help")
@click.argument("words", metavar="[TOPIC | COMMAND...]", nargs=-1, shell_complete=_complete)
@click.pass_context
def show_help(ctx: click.Context, words: tuple[str, ...]) -> None:
    """Show a page of the manual, or a command's help.

    The topics are commands, settings, watchdog and gtd. They are the man pages gtctl(1),
    gtd.toml(5), gtd-watchdog(7) and gtd(8), and need no `man`.

    Example: gtctl help settings
    """
    if page := _TOPICS.get(" ".join(words).lower()):
        styled = output.is_styled() and not os.environ.get("NO_COLOR")
        text = render(page, min(_WIDEST, shutil.get_terminal_size().columns), styled=styled)
        if output.is_styled():
            click.echo_via_pager(text)
        else:
            click.echo(text)
        return
    found = ctx.find_root()
    for word in words:
        group = found.command
        command = group.get_command(found, word) if isinstance(group, click.Group) else None
        if command is None:
            topics = ", ".join(page.topic for page in PAGES)
            raise UsageError(
                f"there is no help on {' '.join(words)!r}. The topics are {topics}, "
                "and each command in: gtctl --help"
            )
        found = click.Context(command, found, word)
    click.echo(found.get_help())


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, addresses and ids.

    Put the example into ~/.bashrc; into ~/.zshrc likewise, after compinit. For fish, save the
    output as ~/.config/fish/completions/gtctl.fish.

    Example: eval "$(gtctl completion bash)"
    """
    shell_completion.shell_complete(
        ctx.find_root().command, {}, "gtctl", "_GTCTL_COMPLETE", f"{shell}_source"
    )
