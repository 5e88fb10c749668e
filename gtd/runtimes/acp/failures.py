"""What an error of a model's API means for its agent."""

import re

from gtd.runtimes.driver.program import FailureKind

# The protocol's own code for "authentication required".
_NEEDS_LOGIN = -32000
_BY_STATUS: dict[int, FailureKind] = {
    **dict.fromkeys((_NEEDS_LOGIN, 401, 402, 403), "login"),
    **dict.fromkeys((400, 413, 422), "refused"),
    **dict.fromkeys((408, 409, 499), "outage"),
    404: "setup",
    429: "limit",
}
# Google and Anthropic answer these with status 400.
_ACCOUNT = re.compile(r"api.key.(not.valid|invalid|expired)|credit balance", re.I)
_LIMIT = re.compile(r"(rate|usage).?limit|quota|too many requests|spending cap", re.I)
_OUTAGE = re.compile(r"overloaded|connect|socket|fetch failed|timed? ?out|unavailable", re.I)


def kind_of(status: object, text: str) -> FailureKind:
    """`status` is HTTP's or the protocol's. Where it says nothing, the words decide."""
    if _ACCOUNT.search(text):
        return "login"
    if isinstance(status, int) and status in _BY_STATUS:
        return _BY_STATUS[status]
    if isinstance(status, int) and 500 <= status < 600:
        return "outage"
    return "limit" if _LIMIT.search(text) else "outage" if _OUTAGE.search(text) else "other"
