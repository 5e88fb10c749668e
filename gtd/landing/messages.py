"""The commit message under which an item lands."""

import re
import textwrap

from gtd.base.text import one_line, printable
from gtd.git import changes
from gtd.git.changes import OwnChange
from gtd.git.command import Git
from gtd.store.model import Item

_WIDTH = 72
_MOST_LISTED = 20


def trailer(item_id: str) -> str:
    return f"{changes.LANDS}: {item_id}"


def items_named(repo: Git, commit: str) -> list[str]:
    """The items in a commit's trailers. A person's squash of several quotes them all."""
    message = repo("log", "-1", "--format=%B", commit, "--")
    return re.findall(rf"^\s*{trailer('')}(\S+)", message, re.M)


def title_of(item: Item) -> str:
    """The item's headline, if that can serve as a subject; else empty."""
    line = item.headline.strip().rstrip(".:")
    return printable(line) if len(line) <= _WIDTH else ""


def compose(item: Item, own: list[str], style: str) -> list[str]:
    """Messages from the item and its own commits' messages, best first.

    The last has a subject that the user's hooks have accepted once already.
    """
    subjects = [one_line(message.partition("\n")[0], 200) for message in own] or [item.id]
    # After a conflict, the one commit's message may be about that.
    if len(own) == 1 and style != "merge" and not item.sent_back:
        return own
    title = title_of(item) or subjects[0]
    is_own_words = item.summary != "; ".join(subjects[-5:])
    summary = printable(item.summary).split("\n") if is_own_words else []
    paragraphs = ["\n".join(textwrap.fill(line, _WIDTH) for line in summary)]
    if style != "merge":
        paragraphs.append("\n".join(f"- {subject}" for subject in subjects[:_MOST_LISTED]))
    first = f"Merge {item.branch}: {title}" if style == "merge" else title
    body = "\n\n".join(filter(None, paragraphs))
    return [f"{subject}\n\n{body}".strip() for subject in dict.fromkeys([first, subjects[0]])]


def choices(repo: Git, item: Item, change: OwnChange, style: str) -> tuple[str, ...]:
    log = ("log", "-z", "--reverse", "--no-merges", "--format=%B", f"{change.start}..{change.head}")
    texts = repo.output(*log, "--").decode(errors="replace").split("\0")
    written = compose(item, [text.strip() for text in texts if text.strip()], style)
    return tuple(changes.with_trailer(repo, text, trailer(item.id)) for text in written)


def of_revert(item: Item) -> tuple[str, ...]:
    title = title_of(item) or item.id
    subjects = (f'Revert "{title}"', f"revert: {title[:1].lower()}{title[1:]}")
    return tuple(f"{subject}\n\n{changes.REVERTS}: {item.id}\n" for subject in subjects)
