"""What the routes share: the App, the settings and the caller."""

import threading
from collections import Counter
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Request
from starlette.convertors import PathConvertor, register_url_convertor

from jobkeel.app.application import App
from jobkeel.csv_import import uploads
from jobkeel.errors import ConfigurationError
from jobkeel.policy import logins
from jobkeel.web.access import SESSION_LIFETIME, Authorize, Caller, Tokens
from jobkeel.web.count_cache import CountCache
from jobkeel.web_settings import WebSettings

API = "/api/v1"


class Site:
    def __init__(self, app: App, settings: WebSettings, authorize: Authorize | None) -> None:
        self.app = app
        self.settings = settings
        self.authorize = authorize
        self.tokens = Tokens(settings.token, settings.read_token)
        if not self.tokens and authorize is None:
            raise ConfigurationError(
                "The dashboard is never open to all. Set JOBKEEL_TOKEN, or pass token= or "
                "authorize=."
            )
        if settings.uploads:
            uploads.storage(app, settings.uploads)  # a wrong URL should stop the start
        self.count_cache = CountCache(app)
        self.quota_lock = threading.Lock()
        self._answered: Counter[tuple[str, int]] = Counter()
        self._counting = threading.Lock()

    def count_answer(self, method: str, status: int) -> None:
        # A caller chooses the method, and must not be able to add series without end.
        with self._counting:
            self._answered[method if method in ("GET", "POST") else "other", status] += 1

    def answered(self) -> dict[tuple[str, int], int]:
        """This process's answers to API requests, by method and status."""
        with self._counting:
            return dict(self._answered)

    def logged_in(self, session: str) -> Caller | None:
        caller = self.tokens.session_caller(session)
        if caller is None or logins.has_ended(self.app.connections()[0].unit_of_work(), session):
            return None
        return caller

    def log_out(self, session: str) -> None:
        if self.logged_in(session):
            self.app.connections()[0].transact(
                lambda unit: logins.end(unit, session, SESSION_LIFETIME)
            )


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def caller_of(request: Request) -> Caller | None:
    return request.scope.get("jobkeel.caller")


def local_path(request: Request) -> str:
    path: str = request.scope["path"].removeprefix(request.scope.get("root_path", ""))
    return path


def local_url(request: Request) -> str:
    """The request's path within the dashboard, and its query, fit to be requested again."""
    query = request.scope["query_string"].decode("latin-1")
    return f"{quote(local_path(request))}{'?' * bool(query)}{query}"


async def _site(request: Request) -> Site:
    return site_of(request)


TheSite = Annotated[Site, Depends(_site)]


class _Name(PathConvertor):
    """An id or a name. It may hold slashes, so it must not match routes such as {id}/retry."""

    regex = r".+(?<!/result)(?<!/steps)(?<!/retry)(?<!/cancel)(?<!/v1/jobs/csv)"


register_url_convertor("jobkeel_name", _Name())
