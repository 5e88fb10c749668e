"""The routes: pages, buttons, live updates and metrics."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from gtd.api import metrics
from gtd.api.overview import Overview
from gtd.base.errors import GtdError, UsageError
from gtd.base.text import printable
from gtd.town import addresses
from gtd.town.settings import WebSettings
from gtd.web import live, pages, rendering
from gtd.web.access import Access
from gtd.web.actions import ACTIONS
from gtd.web.forms import Form, Once
from gtd.web.visit import Site, Visit
from gtd.work.backlog.entries import MAX_SOURCE

_LARGEST_REQUEST = 2 * MAX_SOURCE
_MOST_FIELDS = 6000
_MOST_FILES = 100
_LONGEST_ERROR = 4000
Page = Callable[[Visit], pages.Values]


def _in_words(error: Exception) -> str:
    return printable(str(error)[:_LONGEST_ERROR])


def _show(site: Site, page: Page, asked: Mapping[str, str]) -> Response:
    # Taken first, so that a change while the page is made is not missed.
    values: pages.Values = {"stamp": site.stamp()}
    try:
        with site.context(forgiving=True) as context:
            visit = Visit(site, Overview(context), asked)
            values |= {} if page in pages.PARTS.values() else pages.frame(visit)
            return rendering.page(page.__name__, values | page(visit))
    except (GtdError, OSError) as error:
        status = 404 if isinstance(error, UsageError) else 503
        return _error_page(site, _in_words(error), status)


def _error_page(site: Site, problem: str, status: int) -> Response:
    values = {"seen": None, "name": site.town.root.name, "stamp": site.stamp()}
    return rendering.page("error", values | {"problem": problem}, status)


def _carry_out(site: Site, name: str, form: Form) -> Response:
    try:
        with site.context(forgiving=name == "stop") as context:
            done = ACTIONS[name](context, form)
    except (GtdError, OSError) as error:
        return JSONResponse({"error": _in_words(error)}, 409)
    preview = None if done.preview is None else [*map(printable, done.preview)]
    return JSONResponse({"said": printable(done.said), "go": done.go, "preview": preview})


async def _form_of(request: Request) -> Form:
    limits = {"max_files": _MOST_FILES, "max_fields": _MOST_FIELDS, "max_part_size": MAX_SOURCE}
    async with request.form(**limits) as sent:
        files: dict[str, bytes] = {}
        for _, value in sent.multi_items():
            if isinstance(value, UploadFile) and value.filename:
                files[value.filename] = await value.read()
        return Form([(name, v) for name, v in sent.multi_items() if isinstance(v, str)], files)


def make(site: Site, web: WebSettings, stopping: asyncio.Event) -> ASGIApp:
    once = Once[Response]()

    def route(path: str, page: Page) -> Route:
        def show(request: Request) -> Response:
            return _show(site, page, {**request.query_params, **request.path_params})

        return Route(path, show)

    async def act(request: Request) -> Response:
        name, key = request.path_params["name"], request.headers.get("idempotency-key", "")
        if name not in ACTIONS or not 0 < len(key) <= 64:
            raise HTTPException(400, "There is no such button. Load the page again.")
        form = await _form_of(request)
        first = await run_in_threadpool(once.run, key, lambda: _carry_out(site, name, form))
        return Response(first.body, first.status_code, media_type=first.media_type)

    async def follow(request: Request) -> Response:
        address = addresses.normalized(request.query_params.get("screen", "")) or ""
        stream, unbuffered = live.events(site, address, stopping), {"x-accel-buffering": "no"}
        return StreamingResponse(stream, headers=unbuffered, media_type="text/event-stream")

    def measure(_: Request) -> Response:
        try:
            with site.context(forgiving=True) as context:
                text = metrics.exposition(metrics.measure(context, site.spends))
        except (GtdError, OSError) as error:
            return Response(_in_words(error), 503, media_type="text/plain")
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    def refuse(request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        if request.method == "POST":
            return JSONResponse({"error": error.detail}, error.status_code)
        return _error_page(site, "There is no such page.", error.status_code)

    routes = [
        *(route(path, page) for path, page in (pages.PAGES | pages.PARTS).items()),
        Route("/do/{name}", act, methods=["POST"]),
        Route("/live", follow),
        Route("/metrics", measure),
        Mount("/static", StaticFiles(packages=[("gtd.web", "static")])),
    ]
    app = Starlette(
        routes=routes, exception_handlers={HTTPException: refuse}, max_body_size=_LARGEST_REQUEST
    )
    return Access(app, site.town, web)


def warm_up(site: Site) -> None:
    """Compile the templates and read the logs now, and not while somebody waits for a page."""
    for name in rendering.TEMPLATES.list_templates():
        rendering.TEMPLATES.get_template(name)
    _show(site, pages.night, {})
    with suppress(GtdError, OSError):
        site.runs.runs_of("")
