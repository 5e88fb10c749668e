"""Where the town listens, for its page or its workers, and how it is reached there."""

import re
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

from gtd.base.text import one_line
from gtd.town.settings import WebSettings

_LOOPBACK = "127.0.0.1"
_HOST = r"[a-z0-9_][a-z0-9_.-]{0,252}|\[[0-9a-f:.]{2,45}\]"
_USUAL_PORTS = {"http": 80, "https": 443}
_HIGHEST_PORT = 65535


class Listen(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse(text: str) -> Listen:
    """Without a host it is loopback. Raises ValueError with the cause and an example."""
    found = re.fullmatch(rf"(?:http://)?(?:({_HOST})?:)?([0-9]{{1,5}})/?", text.strip().lower())
    if not found or int(found[2]) > _HIGHEST_PORT:
        raise ValueError(f'{one_line(text, 60)!r} is not HOST:PORT; write "127.0.0.1:7717"')
    return Listen((found[1] or _LOOPBACK).strip("[]"), int(found[2]))


def parse_reachable(text: str) -> Listen:
    """An address for other machines to call. Raises ValueError with the cause and an example."""
    bare = text.strip().lower().removeprefix("tcp://")
    with suppress(ValueError):
        found = parse(bare)
        if bare.rfind(":") > 0 and found.port and found.host not in ("0.0.0.0", "::"):
            return found
    raise ValueError(
        f"{one_line(text, 60)!r} is not this machine's name or address with a port; "
        'write "192.0.2.10:7718"'
    )


def parse_url(text: str) -> str:
    """The origin as a browser spells it. Raises ValueError with the cause and an example."""
    found = re.fullmatch(rf"(https?)://({_HOST})(?::([0-9]{{1,5}}))?/?", text.strip().lower())
    if not found or int(found[3] or 0) > _HIGHEST_PORT:
        raise ValueError(
            f"{one_line(text, 60)!r} is not an address without a path; "
            'write "https://laptop.example.com"'
        )
    scheme, host, port = found[1], found[2], int(found[3] or _USUAL_PORTS[found[1]])
    return f"{scheme}://{host}" + ("" if port == _USUAL_PORTS[scheme] else f":{port}")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def refusal(web: WebSettings) -> str:
    """Why the page must not be served as these settings ask; empty if it may."""
    if is_loopback(parse(web.listen).host) or web.certificate or web.insecure:
        return ""
    return (
        f"others could read the page's secret on its way to {web.listen}. Set web.certificate, "
        "or stay on loopback behind a tunnel; on a network that you trust, set web.insecure"
    )


def local_url(web: WebSettings) -> str:
    """The page's address on this machine."""
    host, port = parse(web.listen)
    host = {"0.0.0.0": _LOOPBACK, "::": "::1"}.get(host, host)
    return f"{'https' if web.certificate else 'http'}://{Listen(host, port)}"
