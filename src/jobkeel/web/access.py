"""Who is calling: tokens, login cookies, and the defence against requests from other sites."""

import hmac
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from jobkeel.errors import ConfigurationError
from jobkeel.model.ids import digest

SESSION_LIFETIME = 7 * 86400


@dataclass(frozen=True)
class Caller:
    """Someone who is let in. Each `name` has idempotency keys of its own."""

    name: str = ""
    read_only: bool = False


Verdict = Caller | bool | None
Authorize = Callable[[Request], Verdict | Awaitable[Verdict]]


def same(given: str, expected: str) -> bool:
    return hmac.compare_digest(digest(given), digest(expected))


class Tokens:
    """Accepted tokens. A login cookie is signed with a token, and ends if that is removed."""

    def __init__(self, full: str | None, read_only: str | None) -> None:
        self._callers: dict[str, Caller] = {}
        for listed, is_read_only in ((full, False), (read_only, True)):
            for token in filter(None, map(str.strip, (listed or "").split(","))):
                if token in self._callers:
                    raise ConfigurationError("A token is given twice. Make each one different.")
                self._callers[token] = Caller(f"token:{digest(token)}", is_read_only)

    def __bool__(self) -> bool:
        return bool(self._callers)

    def caller(self, given: str) -> Caller | None:
        return next((who for token, who in self._callers.items() if same(given, token)), None)

    def session(self, token: str) -> str:
        # The random part lets one login end while others that began in the same second go on.
        return _signed(token, f"{int(time.time()) + SESSION_LIFETIME}-{secrets.token_hex(12)}")

    def session_caller(self, session: str) -> Caller | None:
        login = session.partition(".")[0]
        for token, caller in self._callers.items():
            if same(session, _signed(token, login)) and int(login.partition("-")[0]) > time.time():
                return caller
        return None


def _signed(token: str, login: str) -> str:
    return f"{login}.{hmac.digest(token.encode(), f'session {login}'.encode(), 'sha256').hex()}"


def bearer_token(request: Request) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def root_of(request: Request) -> str:
    """The path under which the dashboard is mounted, with no slash at its end."""
    return quote(request.scope.get("root_path", "").rstrip("/"))


def _cookie_name(request: Request, kind: str) -> str:
    # Browsers share cookies between ports, so two dashboards on one host need two names.
    return f"jobkeel_{kind}_{digest(request.headers.get('host', ''), root_of(request))[:6]}"


def cookie(request: Request, kind: str) -> str:
    return request.cookies.get(_cookie_name(request, kind), "")


def set_cookie(request: Request, response: Response, kind: str, value: str, seconds: int) -> None:
    response.set_cookie(
        _cookie_name(request, kind),
        value,
        max_age=seconds,
        path=root_of(request) or "/",
        secure=request.scope.get("scheme") == "https",
        httponly=True,
    )


def is_cross_site(request: Request) -> bool:
    if (site := request.headers.get("sec-fetch-site")) is not None:
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    try:
        return origin is not None and urlsplit(origin).netloc != request.headers.get("host")
    except ValueError:
        return True


def refuse_forgery(request: Request, given: object) -> None:
    """Let a request through only if one of the dashboard's own pages made it."""
    expected = cookie(request, "csrf")
    if is_cross_site(request) or not (expected and same(str(given), expected)):
        raise HTTPException(403, "This request did not come from a current page. Reload the page.")
