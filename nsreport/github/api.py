"""A client for GitHub's REST API that pages, waits out rate limits and keeps the token to itself."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import httpx

from nsreport.errors import NsreportError

ATTEMPTS = 4
MAX_WAIT_SECONDS = 300
MAX_PAGES = 200


class GitHubError(NsreportError):
    """GitHub could not be asked, or did not do what was asked."""


class Forbidden(GitHubError):
    """The token lacks the permission."""


class NotFound(GitHubError):
    """There is no such thing, or the token may not see it."""


class Unavailable(GitHubError):
    """A server error or a broken connection: the request may have taken effect."""


class Api:
    def __init__(
        self,
        url: str,
        token: str,
        *,
        timeout_seconds: float = 30,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._token = token.strip()
        # Checked here, since httpx would quote an illegal header in its error.
        if not re.fullmatch(r"[!-~]+", self._token):
            raise GitHubError("GITHUB_TOKEN is empty or is not a token. Set it to `${{ github.token }}`.")
        if not re.fullmatch(r"https?://[^\s/?#]+(/[^\s?#]*)?", url):
            raise GitHubError("GITHUB_API_URL is not an http or https address.")
        self._url = url.rstrip("/")
        self._sleep = sleep
        self._waited_seconds = 0.0
        headers = {
            "Authorization": f"Bearer {self._token}",
            "Accept": "application/vnd.github+json",
            "User-Agent": "nsreport",
        }
        # httpx alone trusts only certifi, which lacks the authority of a company's server or proxy.
        certificates = httpx.create_ssl_context()
        certificates.load_default_certs()
        self._http = httpx.Client(headers=headers, timeout=timeout_seconds, verify=certificates)

    def __enter__(self) -> "Api":
        return self

    def __exit__(self, *_: object) -> None:
        self._http.close()

    def request(self, method: str, path: str, body: Mapping[str, str] | None = None) -> Any:
        """The answer's JSON. A POST is never repeated after `Unavailable`, as it may have taken effect."""
        return _json(self._send(method, self._url + path, body))

    def items(self, path: str, **query: str) -> Iterator[Any]:
        """Every item of a paged list."""
        url = first = httpx.URL(self._url + path, params={**query, "per_page": 100})
        for _ in range(MAX_PAGES):
            response = self._send("GET", str(url), None)
            page = _json(response)
            if not isinstance(page, list):
                raise GitHubError(f"GET {path} did not give a list. Check GITHUB_API_URL.")
            yield from page
            if "next" not in response.links:
                return
            url = url.join(response.links["next"]["url"])
            if (url.scheme, url.host, url.port) != (first.scheme, first.host, first.port):
                raise GitHubError(f"The next page of {path} is on another server, which gets no token.")
        raise GitHubError(f"{path} has more than {MAX_PAGES} pages.")

    def back_off(self, attempt: int) -> None:
        self._sleep(2**attempt)

    def _send(self, method: str, url: str, body: Mapping[str, str] | None) -> httpx.Response:
        what = f"{method} {httpx.URL(url).path}"
        for attempt in range(ATTEMPTS):
            is_last = attempt == ATTEMPTS - 1
            try:
                response = self._send_once(what, method, url, body)
            except Unavailable:
                if method == "POST" or is_last:
                    raise
                self.back_off(attempt)
                continue
            if response.is_success:
                return response
            wait_seconds = _rate_limit_wait(response, attempt)
            if wait_seconds is None:
                kind = {403: Forbidden, 404: NotFound}.get(response.status_code, GitHubError)
                raise kind(self._describe(what, response))
            self._waited_seconds += wait_seconds
            if is_last or self._waited_seconds > MAX_WAIT_SECONDS:
                break
            self._sleep(wait_seconds)
        raise GitHubError(f"{what} is rate limited for longer than nsreport waits. Run the job again later.")

    def _send_once(self, what: str, method: str, url: str, body: Mapping[str, str] | None) -> httpx.Response:
        try:
            response = self._http.request(method, url, json=body)
        except httpx.HTTPError as error:
            raise Unavailable(self._redact(f"{what} failed: {type(error).__name__}: {error}")) from None
        if response.is_server_error:
            raise Unavailable(self._describe(what, response))
        return response

    def _describe(self, what: str, response: httpx.Response) -> str:
        try:
            message = str(response.json()["message"])
        except (ValueError, KeyError, TypeError):
            message = response.reason_phrase
        return f"GitHub answered {response.status_code} to {what}: {self._redact(message)[:300].rstrip('.')}."

    def _redact(self, text: str) -> str:
        return text.replace(self._token, "***")


def _json(response: httpx.Response) -> Any:
    try:
        return response.json()
    except ValueError:
        raise GitHubError(f"{response.url.path} did not answer with JSON. Check GITHUB_API_URL.") from None


def _rate_limit_wait(response: httpx.Response, attempt: int) -> float | None:
    """Seconds to wait; None if the refusal is not a rate limit."""
    if response.status_code not in (403, 429):
        return None
    headers = response.headers
    if headers.get("retry-after", "").isdecimal():
        return float(headers["retry-after"])
    is_spent = headers.get("x-ratelimit-remaining") == "0"
    if is_spent and headers.get("x-ratelimit-reset", "").isdecimal():
        return max(float(headers["x-ratelimit-reset"]) - time.time(), 0) + 1
    if is_spent or response.status_code == 429 or "rate limit" in response.text.lower():
        return 60.0 * (1 << attempt)
    return None
