"""The `gtctl` command. Each subcommand's module is imported only when it is used."""

import importlib
import os
import re
import sys
from typing import Any

import click

from gtd import __version__
from gtd.base.errors import GtdError, UsageError
from gtd.base.text import printable

# Room for the output of a check that has failed.
_LONGEST_ERROR = 20_000
# By section of the help: each module, with its commands.
SECTIONS = {
    "Town": {
        "town": "init up down",
        "backup": "backup restore",
        "doctor": "repair",
        "service": "service",
        "config": "config",
        "demo": "demo",
    },
    "Looking": {
        "status": "status",
        "top": "top",
        "report": "report",
        "web": "web",
        "metrics": "metrics",
        "usage": "usage",
        "why": "why",
        "logs": "events",
        "doctor": "doctor",
    },
    "Watchers": {
        "daemon": "daemon",
        "boot": "boot",
        "deacon": "deacon",
        "refinery": "refinery",
        "dog": "dog",
    },
    "Agents": {
        "rig": "rig",
        "sandbox": "sandbox",
        "cluster": "cluster",
        "agent": "polecat mayor start stop restart",
        "logs": "peek logs",
        "attach": "attach",
    },
    "Work": {
        "sling": "sling",
        "work": "work",
        "plan": "plan",
        "gate": "gate",
        "review": "review",
        "queue": "queue",
    },
    "Talk": {"question": "question answer", "mail": "nudge mail escalate escalation notify"},
    "Inside an agent": {"inside": "done ask assume beat handoff"},
    "Help": {"help": "help completion"},
}
_MODULE_OF = {
    name: module
    for section in SECTIONS.values()
    for module, names in section.items()
    for name in names.split()
}
# Commands of systemctl, pm2 and tmux that a user may try, each with ours.
_SUGGESTIONS = {
    **dict.fromkeys(("ls", "list", "ps", "list-units"), "status"),
    **dict.fromkeys(("monit", "monitor", "watch"), "top"),
    **dict.fromkeys(("enable", "startup"), "service install"),
    **dict.fromkeys(("reload", "daemon-reload"), "daemon reload"),
    **dict.fromkeys(("describe", "show", "inspect"), "why"),
    "kill": "down",
    "man": "help",
    "version": "--version",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_OF)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULE_OF:
            return None
        module = importlib.import_module(f"gtctl.{_MODULE_OF[cmd_name]}")
        commands = (c for c in vars(module).values() if isinstance(c, click.Command))
        return next(command for command in commands if command.name == cmd_name)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULE_OF and not args[0].startswith("-") and not ctx.resilient_parsing:
            import difflib

            near = (
                [_SUGGESTIONS[args[0]]]
                if args[0] in _SUGGESTIONS
                else difflib.get_close_matches(args[0][:40], _MODULE_OF, 1)
            )
            advice = f"Did you mean: gtctl {near[0]}" if near else "See: gtctl --help"
            raise UsageError(f"there is no command {args[0]!r}. {advice}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            commands = (self.get_command(ctx, name) for name in " ".join(section.values()).split())
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{c.name:10}", c.get_short_help_str(64)) for c in commands if c]
                )

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
            sys.exit(0)
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            problem = GtdError(f"{cause}. Mend that, and try again; see: gtctl doctor")
        except GtdError as error:
            problem = error
        except click.UsageError as error:
            if (short := _shortened(error.format_message())) == error.format_message():
                raise
            raise click.UsageError(short, error.ctx) from None
        click.echo(f"gtctl: {printable(_shortened(str(problem)))}", err=True)
        sys.exit(problem.exit_code)


def _shortened(message: str) -> str:
    """An error may quote what it was given. Its cause and its next step are at the two ends."""
    message = re.sub(r"\S{1001,}", lambda word: f"{word[0][:60]}…{word[0][-20:]}", message)
    if len(message) <= _LONGEST_ERROR:
        return message
    return f"{message[: _LONGEST_ERROR // 2]} … {message[-_LONGEST_ERROR // 2 :]}"


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="The manual: gtctl help commands | settings | watchdog | gtd",
)
@click.option(
    "--town",
    metavar="DIR",
    help="The town. Default: $GT_TOWN_ROOT, $GT_ROOT, the town around here, or ~/gt.",
)
@click.version_option(__version__, prog_name="gtctl")
def gtctl(town: str | None) -> None:
    """Keep a town of coding agents working while nobody watches.

    \b
    Example:
      gtctl up
      gtctl rig add shop ~/src/shop
      gtctl sling shop "Add a test for the cart's total"
      gtctl status
    """


def main() -> None:
    if "GT_TOWN_SOCKET" in os.environ:
        from gtd.sandbox import client

        if client.is_for_the_town(sys.argv[1:]):
            client.main("town", *sys.argv[1:])
    gtctl(prog_name="gtctl")
