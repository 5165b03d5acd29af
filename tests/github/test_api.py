import socket
import time

import pytest

from nsreport.github.api import Api, Forbidden, GitHubError, Unavailable
from tests.github.mock_github import REPOSITORY, TOKEN, Fault, GitHub, serving

COMMENTS = f"/repos/{REPOSITORY}/issues/7/comments"


@pytest.fixture
def waits():
    return []


@pytest.fixture
def api(github, waits):
    with Api(github.url, TOKEN, sleep=waits.append) as client:
        yield client


def test_every_page_of_a_list_is_read(api, github):
    for number in range(250):
        github.add_comment(str(number))
    assert [comment["body"] for comment in api.items(COMMENTS)] == [str(number) for number in range(250)]
    assert len(github.requests) == 3


def test_a_next_page_on_another_origin_is_not_asked_for(api, github):
    for _ in range(101):
        github.add_comment("")
    with serving(GitHub()) as other, pytest.raises(GitHubError, match="another server"):
        github.link_origin = other.url
        list(api.items(COMMENTS))
    assert other.requests == []


@pytest.mark.parametrize(
    ("status", "headers", "message", "seconds"),
    [
        (429, {"retry-after": "7"}, "", 7),
        (403, {"retry-after": "7", "x-ratelimit-remaining": "0", "x-ratelimit-reset": "1090"}, "", 7),
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "1090"}, "", 91),
        (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": "900"}, "", 1),
        (403, {"x-ratelimit-remaining": "12"}, "You have exceeded a secondary rate limit", 60),
        (429, {"retry-after": "soon"}, "", 60),
    ],
)
def test_a_rate_limit_is_waited_out(api, github, waits, monkeypatch, status, headers, message, seconds):
    monkeypatch.setattr(time, "time", lambda: 1000)
    github.faults.append(Fault("POST", "/comments", status, headers, message))
    api.request("POST", COMMENTS, {"body": "text"})
    assert waits == [seconds]
    assert len(github.comments) == 1


@pytest.mark.parametrize(("headers", "expected"), [({"retry-after": "3600"}, []), ({}, [60, 120])])
def test_the_wait_for_rate_limits_is_bounded(api, github, waits, headers, expected):
    github.faults += [Fault("GET", "/comments", 429, headers)] * 9
    with pytest.raises(GitHubError, match="rate limited"):
        list(api.items(COMMENTS))
    assert waits == expected


def test_a_missing_permission_is_not_taken_for_a_rate_limit(api, github, waits):
    github.read_only = True
    with pytest.raises(Forbidden):
        api.request("POST", COMMENTS, {"body": "text"})
    assert waits == []


def test_a_read_is_tried_again_after_a_server_error_or_a_hang_up(api, github):
    github.faults += [Fault("GET", "/comments", 502), Fault("GET", "/comments", 0)]
    assert list(api.items(COMMENTS)) == []
    assert len(github.requests) == 3


def test_a_server_that_never_answers_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with Api(url, TOKEN, timeout_seconds=0.05) as api, pytest.raises(Unavailable, match="Timeout"):
            api.request("POST", COMMENTS, {"body": "text"})


def test_an_answer_that_quotes_the_token_is_redacted(api, github):
    github.faults.append(Fault("GET", "/user", 400, message=f"Bad header: Bearer {TOKEN}"))
    with pytest.raises(GitHubError, match=r"Bearer \*\*\*"):
        api.request("GET", "/user")


@pytest.mark.parametrize("token", ["", "secret\nline", "sécret"])
def test_a_token_that_cannot_be_a_header_is_refused_without_quoting_it(github, token):
    with pytest.raises(GitHubError, match="GITHUB_TOKEN") as raised:
        Api(github.url, token)
    assert "cret" not in str(raised.value)
