import pytest

from nsreport.github.api import Api, GitHubError
from nsreport.github.showing.sticky import publish_comment
from nsreport.report import schema
from tests.github import world
from tests.github.mock_github import TOKEN, Fault


@pytest.fixture(autouse=True)
def no_backing_off(monkeypatch):
    monkeypatch.setattr(Api, "back_off", lambda api, attempt: None)


def texts(github):
    return [comment["body"].partition("\n\n")[2] for comment in github.comments]


def test_each_name_keeps_one_comment(github, event):
    first = publish_comment(event(), "vision", "one")
    publish_comment(event(), "vision --> <b>", "two")
    again = publish_comment(event(run_id=2), "vision", "three")
    assert texts(github) == ["three", "two"]
    assert again.url == first.url == github.comments[0]["html_url"]
    assert "<b>" not in github.comments[1]["body"]


def test_our_comment_is_found_on_a_later_page_among_deleted_users(github, event):
    for _ in range(230):
        github.add_comment(None, login=None)
    publish_comment(event(), "n", "one")
    publish_comment(event(), "n", "two")
    assert github.writes == ["POST", "PATCH"]


def test_a_marker_pasted_by_someone_else_or_quoted_by_another_bot_is_not_ours(github, event):
    publish_comment(event(), "n", "one")
    body = github.comments.pop()["body"]
    github.add_comment(body, login="visitor")
    github.add_comment(f"Quoting {body}")
    publish_comment(event(), "n", "two")
    assert texts(github) == ["one", "one", "two"]


@pytest.mark.parametrize(("login", "author"), [("a-person", ""), ("my-app[bot]", "my-app[bot]")])
def test_a_personal_or_an_apps_token_updates_its_own_comment(github, event, login, author):
    github.login = login
    for text in ("one", "two"):
        publish_comment(event(), "n", text, author=author)
    assert texts(github) == ["two"]


def test_an_apps_token_without_its_login_is_told_what_to_set(github, event):
    github.login = "my-app[bot]"
    assert "`my-app[bot]`" in publish_comment(event(), "n", "one").message


@pytest.mark.parametrize("status", [502, 0])
@pytest.mark.parametrize("takes_effect", [True, False])
def test_a_failed_post_ends_in_exactly_one_comment(github, event, status, takes_effect):
    github.faults.append(Fault("POST", "/comments", status, takes_effect=takes_effect))
    outcome = publish_comment(event(), "n", "one")
    assert texts(github) == ["one"]
    assert outcome.url == github.comments[0]["html_url"]


def test_a_lasting_outage_is_an_error(github, event):
    github.faults += [Fault("POST", "/comments", 503)] * 9
    with pytest.raises(GitHubError, match="503"):
        publish_comment(event(), "n", "one")


def test_a_comment_that_vanishes_under_the_update_is_looked_for_again(github, event):
    publish_comment(event(), "n", "one")
    github.faults.append(Fault("PATCH", "/1000", 404))
    publish_comment(event(), "n", "two")
    assert texts(github) == ["two"]


def test_twins_from_a_race_are_both_updated(github, event):
    publish_comment(event(), "n", "one")
    github.add_comment(github.comments[0]["body"])
    publish_comment(event(), "n", "two")
    assert texts(github) == ["two", "two"]


def test_a_run_for_an_outdated_head_leaves_the_newer_comment(github, event):
    github.pulls[7] = world.pull_request("b" * 40)
    publish_comment(event(payload={"pull_request": github.pulls[7]}), "n", "newer")
    outcome = publish_comment(event(run_id=9), "n", "outdated")
    assert texts(github) == ["newer"]
    assert "newer head" in outcome.message


def test_a_slow_run_leaves_the_comment_of_a_later_run_on_the_same_head(github, event):
    publish_comment(event(run_id=10), "n", "with the label")
    publish_comment(event(run_id=9), "n", "without it")
    assert texts(github) == ["with the label"]


def test_without_news_no_comment_is_posted_but_an_old_one_is_updated(github, event):
    publish_comment(event(), "n", "quiet", create=False)
    assert github.comments == []
    publish_comment(event(), "n", "red")
    publish_comment(event(), "n", "mended", create=False)
    assert texts(github) == ["mended"]


@pytest.mark.parametrize(
    ("run", "expected"),
    [
        (world.run(), False),
        (world.run("warn"), True),
        (world.run(drop_db=-0.5), True),
        (world.run(rows=[schema.LayerChange(name="fc", status="added")]), True),
        (world.run().model_copy(update={"change": None, "previous": None}), True),
    ],
)
def test_only_an_unchanged_pass_is_no_news(run, expected):
    assert world.report(run).has_news is expected


def test_a_body_over_the_limit_is_refused_before_it_is_sent(github, event):
    with pytest.raises(GitHubError, match="65,536"):
        publish_comment(event(), "n", "x" * 65_536)
    assert github.writes == []


@pytest.mark.parametrize("details", [{"source": world.FORK}, {"source": None}, {"user": "dependabot[bot]"}])
def test_a_read_only_token_is_no_error_for_forks_and_dependabot(github, event, details):
    github.read_only = True
    outcome = publish_comment(event(payload={"pull_request": world.pull_request(**details)}), "n", "one")
    assert ("pull-requests: write" if "user" in details else "workflow_run") in outcome.message


def test_a_read_only_token_on_the_repositorys_own_branch_names_the_permission(github, event):
    github.read_only = True
    with pytest.raises(GitHubError, match="pull-requests: write"):
        publish_comment(event(), "n", "one")


@pytest.mark.parametrize("name", ["push", "merge_group"])
def test_an_event_without_a_pull_request_needs_no_token_and_asks_nothing(github, event, name):
    assert publish_comment(event(name, {}, GITHUB_TOKEN=""), "n", "one").url == ""
    assert github.requests == []


def test_workflow_run_comments_on_the_pull_request_with_that_head(github, event):
    github.pulls[8] = world.pull_request("b" * 40, source=world.FORK, number=8)
    github.pulls[9] = world.pull_request(source=world.FORK, number=9)
    publish_comment(event("workflow_run", world.workflow_run()), "n", "one")
    assert [comment["issue"] for comment in github.comments] == [9]


@pytest.mark.parametrize(
    "difference",
    [
        {"event": "push"},
        {"head_sha": "b" * 40},
        {"head_repository": world.FORK | {"id": 3}},
        {"head_repository": None},
    ],
)
def test_workflow_run_comments_nowhere_unless_event_commit_and_repository_match(github, event, difference):
    github.pulls[7] = world.pull_request(source=world.FORK)
    publish_comment(event("workflow_run", world.workflow_run(**difference)), "n", "one")
    assert github.comments == []


def test_an_event_does_not_show_its_token(event):
    assert TOKEN not in repr(event())
