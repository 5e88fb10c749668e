"""Calling Nomad's HTTP API, as its own NOMAD_* variables say."""

import ssl
from collections.abc import Mapping
from contextlib import closing
from functools import cached_property
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import TypeVar
from urllib.parse import urlencode, urlsplit

import msgspec

from gtd.base.errors import GtdError
from gtd.base.text import one_line
from gtd.git.origin import without_secret

T = TypeVar("T")
DEADLINE = 10.0
_LARGEST_ANSWER = 64 * 1024 * 1024
_USUAL_ADDRESS = "http://127.0.0.1:4646"


class NomadError(GtdError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class _Connection(HTTPSConnection):
    """Checks the certificate against a name of the user's choice."""

    def __init__(self, address: str, context: ssl.SSLContext, name: str) -> None:
        super().__init__(address, timeout=DEADLINE, context=context)
        self._tls, self._name = context, name

    def connect(self) -> None:
        HTTPConnection.connect(self)
        self.sock = self._tls.wrap_socket(self.sock, server_hostname=self._name or self.host)


class Nomad:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self.address = without_secret(env.get("NOMAD_ADDR") or _USUAL_ADDRESS).rstrip("/")
        self.namespace = env.get("NOMAD_NAMESPACE") or "default"

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        given = {name: value or None for name, value in self._env.items()}
        context = ssl.create_default_context(
            cafile=given.get("NOMAD_CACERT"), capath=given.get("NOMAD_CAPATH")
        )
        # What `nomad tls` makes lacks an extension on which Python 3.13 insists.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if certificate := given.get("NOMAD_CLIENT_CERT"):
            context.load_cert_chain(certificate, given.get("NOMAD_CLIENT_KEY"), password="")
        return context

    def _connection(self) -> HTTPConnection:
        url = urlsplit(self.address)
        if url.scheme == "https":
            return _Connection(url.netloc, self._tls, self._env.get("NOMAD_TLS_SERVER_NAME", ""))
        if url.scheme != "http":
            raise ValueError("it must begin with https:// or http://")
        return HTTPConnection(url.netloc, timeout=DEADLINE)

    def call(self, method: str, path: str, kind: type[T], body: object = None, **query: str) -> T:
        """The user's token goes to that one address: no redirect is followed, and no proxy used."""
        query |= {"namespace": self.namespace, "region": self._env.get("NOMAD_REGION", "")}
        target = f"{urlsplit(self.address).path}/v1/{path}?{urlencode(query)}"
        headers = {"X-Nomad-Token": self._env.get("NOMAD_TOKEN", "").strip()}
        try:
            with closing(self._connection()) as connection:
                sent = None if body is None else msgspec.json.encode(body)
                connection.request(method, target, sent, headers)
                answer = connection.getresponse()
                status, text = answer.status, answer.read(_LARGEST_ANSWER)
            if status < 300:
                return msgspec.json.decode(text or b"null", type=kind)
        except (OSError, HTTPException, ValueError, msgspec.DecodeError) as error:
            # A token that is no header would be quoted.
            cause = "NOMAD_TOKEN is malformed" if "header" in str(error) else str(error)
            raise NomadError(
                f"Nomad cannot be reached at {self.address}: {one_line(cause, 200)}. "
                "Check NOMAD_ADDR and the certificates"
            ) from None
        said = one_line(text[:1000].decode(errors="replace"), 300)
        advice = f". Check NOMAD_TOKEN, and its policy for the namespace {self.namespace}"
        raise NomadError(f"Nomad refuses: {said}{advice if status in (401, 403) else ''}", status)
