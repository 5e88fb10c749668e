"""Templates. Every value is escaped, and has its control characters spelled out."""

import time
from collections.abc import Mapping
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.responses import HTMLResponse

from gtd import __version__
from gtd.api.status import state_phrase
from gtd.api.why import step_in_words
from gtd.api.work import warnings_about
from gtd.base.text import count, one_line, printable
from gtd.runs.prices import dollars
from gtd.town.units import duration, epoch_of, local_time, money

_TONES = {
    "good": "landed merged finished healthy done passed",
    "busy": "working starting preparing checking choosing landing running",
    "warn": "asking asked reviewing queued to-merge limited backoff unknown sent-back parked "
    "unreachable",
    "bad": "blocked failed stalled zombie crashed crashing",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}


def _seconds(moment: str | float) -> float:
    return epoch_of(moment) if isinstance(moment, str) else moment


def relative(moment: str | float) -> str:
    """Coarse, since it is redrawn only once a minute."""
    ahead = _seconds(moment) - time.time()
    if abs(ahead) < 60:
        return "within a minute" if ahead > 1 else "just now"
    days = int(abs(ahead) // 86400)
    words = f"{days} days" if days > 1 else duration(abs(ahead) // 60 * 60)
    return f"in {words}" if ahead > 0 else f"{words} ago"


def item_url(item_id: str, tab: str = "") -> str:
    return f"/items/{quote(item_id, safe='')}" + (tab and f"/{tab}")


def url(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value})
    return quote(path) + (given and f"?{given}")


def _finalize(value: object) -> object:
    """Markup, which is a subclass, is what our own macros have made."""
    return printable(value) if type(value) is str else "" if value is None else value


TEMPLATES = Environment(
    loader=PackageLoader("gtd.web"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=_finalize,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals |= {"url": url, "item_url": item_url, "version": __version__}
TEMPLATES.filters |= {
    "clock": lambda moment: local_time(_seconds(moment)),
    "count": count,
    "date": lambda moment: time.strftime("%Y-%m-%d %H:%M", time.localtime(_seconds(moment))),
    "dollars": dollars,
    "line": one_line,
    "money": money,
    "of": lambda key, table: table[key],
    "number": "{:,}".format,
    "relative": relative,
    "short": lambda address: address.replace("/polecats/", "/"),
    "state": state_phrase,
    "step": step_in_words,
    "tone": lambda word: _TONE_OF.get(word, "calm"),
    "warnings": warnings_about,
}


def page(name: str, values: Mapping[str, object], status: int = 200) -> HTMLResponse:
    return HTMLResponse(TEMPLATES.get_template(f"{name}.html").render(values), status)
