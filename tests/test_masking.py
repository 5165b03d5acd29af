"""Secrets in variables, URLs and commands."""

import base64
import json
from urllib.parse import quote

import pytest

import nsreport
from nsreport.config.file import load_options
from nsreport.config.options import Options
from nsreport.config.withheld import restored
from nsreport.errors import NsreportError, describe_user_error, first_line
from nsreport.masking import mask
from nsreport.rendering.saving import savable
from nsreport.report.file import report_json
from nsreport.report.masked import masked
from nsreport.workers.prepare import PrepareError, run_prepare
from nsreport.workers.processes import Workers
from tests.github import world
from tests.projects import CONFIG, FILES, MODELS, Project

SECRET = "q7Zk-made-up-93Xw"
AWKWARD = "q7Zk<&>|`\\'\"é 93Xw"
STORED = world.ROOT / "tests/fixtures/549f8ab/reports/whole.json"


def leaks(*texts):
    return [part for part in ("q7Zk", "93Xw") for text in texts if part in str(text)]


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project.create(tmp_path, {"models.py": MODELS, "nsreport.toml": CONFIG})
    monkeypatch.chdir(project.root)
    return project


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "PGPASSWORD", "AWS_SECRET_ACCESS_KEY", "apiKey", "DB_PASS", "GH_PAT"]
)
@pytest.mark.parametrize("spelt", [str, repr, ascii, json.dumps, quote, lambda text: repr(text.encode())])
def test_a_variables_value_is_masked_however_it_is_quoted(monkeypatch, name, spelt):
    monkeypatch.setenv(name, f"{AWKWARD}\n")
    assert not leaks(mask(f"Refused {spelt(AWKWARD)}."))


def test_lines_encodings_and_pieces_of_a_value_are_masked(monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", f"first-line\n{SECRET}")
    monkeypatch.setenv("DATABASE_URL", "postgres://me:hunter2@db/models")
    encoded = base64.b64encode(SECRET.encode()).decode()
    assert mask(f"{SECRET} {encoded} {SECRET[:-3]} {SECRET[3:]} hunter2") == "*** *** *** *** ***"


@pytest.mark.parametrize("cut", [300, 2000])
def test_an_exception_is_masked_before_it_is_cut(monkeypatch, cut):
    monkeypatch.setenv("DATA_TOKEN", SECRET)
    errors = [OSError("x" * length + SECRET) for length in range(cut - 30, cut)]
    assert not leaks(*map(first_line, errors), *map(describe_user_error, errors))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:p@ss@example.invalid/a", "https://me:***@example.invalid/a"),
        ("s3://me:a/b@bucket/a", "s3://me:***@bucket/a"),
        (f"git+https://{SECRET}@example.invalid/a@v1", "git+https://***@example.invalid/a@v1"),
        ("404 for /a?page=2&key=abc&X-Amz-Signature=12", "404 for /a?page=2&key=***&X-Amz-Signature=***"),
        (f"(/a?k={SECRET}0000)", "(/a?k=***)"),
        ("{'Authorization': 'Bearer abc.def'}", "{'Authorization': 'Bearer ***'}"),
        (f"Invalid hf_{'a1' * 17}.", "Invalid ***."),
    ],
)
def test_credentials_are_known_by_their_place(text, expected):
    assert (mask(text), mask(expected)) == (expected, expected)


@pytest.mark.parametrize("value", ["4711", "ab1!", "hunter"])
@pytest.mark.parametrize(
    "text", ["+ DB_PASSWORD={} run", "{{'DB_PASSWORD': '{}'}}", "['get', '--password', '{}']", "password: {}"]
)
def test_a_short_value_is_masked_only_after_a_secrets_name(monkeypatch, text, value):
    monkeypatch.setenv("DB_PASSWORD", value)
    assert mask(f"{text.format(value)} rows={value}") == f"{text.format('***')} rows={value}"


def test_ordinary_values_and_addresses_stay(monkeypatch, tmp_path):
    variables = {
        "TOKENIZERS_PARALLELISM": "false",
        "TOKENIZER": "bert-base-uncased",
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "USE_AUTH_TOKEN": "True",
        "PAD_TOKEN": "<|endoftext|>",
        "SORT_KEY": "accuracy",
        "KEYBOARD": "english-us",
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path),
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    text = " ".join(variables.values()) + " ssh://git@host/a https://host:8080/a@v1?page=2 sorted(x, key=len)"
    assert mask(text) == text


def strings(node):
    if isinstance(node, dict | list):
        items = [*node, *node.values()] if isinstance(node, dict) else node
        return {text for item in items for text in strings(item)}
    return {node} if isinstance(node, str) else set()


def numbers(node):
    if isinstance(node, dict | list):
        return [numbers(item) for item in (node.values() if isinstance(node, dict) else node)]
    return None if isinstance(node, str) else node


def test_a_secret_that_is_any_word_of_a_report_leaves_it_valid_with_the_same_figures(monkeypatch, tmp_path):
    report = nsreport.read_report(STORED)
    before = json.loads(report_json(report))
    figure = repr(report.runs[0].current.outputs[0].sqnr_db)
    for word in sorted(each for each in {figure, *strings(before)} if len(each) >= 6):
        monkeypatch.setenv("DB_PASSWORD", word)
        after = json.loads(report_json(masked(report)))
        assert numbers(after) == numbers(before), word
        assert nsreport.Report.model_validate(after).verdict == report.verdict
        Options.model_validate(after["options"])


def test_save_and_a_notebook_mask_before_they_escape(monkeypatch, tmp_path):
    monkeypatch.setenv("DATA_TOKEN", AWKWARD)
    run = world.run(layers=[world.layer(AWKWARD)])
    report = world.report(
        run, notes=[f"Read {AWKWARD}."], team_notes=f"See {AWKWARD}", options={"inputs": AWKWARD}
    )
    report = savable(report)
    report.save(tmp_path)
    assert not leaks(report._repr_html_(), *((tmp_path / name).read_text("utf-8") for name in FILES))
    assert nsreport.read_report(tmp_path / "report.json").notes == ["Read ***."]


@pytest.mark.parametrize(
    "arguments",
    [
        SECRET,
        f"--id={SECRET}",
        f"-u me:{SECRET}",
        f"-p{SECRET}",
        f"-H 'X-Id: {SECRET}'",
        f"https://h/hook/{SECRET}",
    ],
)
def test_a_failing_command_does_not_repeat_its_secret(project, arguments):
    project.write({"get_model.sh": f'echo "$0 was refused: $*"; echo {SECRET}; exit 1'})
    with pytest.raises(PrepareError, match=r"get_model\.sh was refused") as raised:
        run_prepare(Workers(Options(prepare=f"sh get_model.sh refused {arguments}"), project.temporary))
    assert not leaks(raised.value)


@pytest.mark.parametrize("text", ['["get", "{}"]', '"get {}', '"""\nget\nget \\. {}\n"""'])
def test_a_command_that_is_written_wrongly_is_not_quoted_with_its_secret(project, text):
    project.write({"nsreport.toml": f"prepare = {text.format(SECRET)}\n"})
    with pytest.raises(NsreportError) as raised:
        load_options(None, {})
    assert not leaks(raised.value)


@pytest.mark.parametrize("command", [["build"], ["tune", "--target-sqnr=30"]])
def test_what_a_model_prints_and_raises_is_masked(project, command):
    failing = "import os\nprint(os.environ['DATA_TOKEN'])\nraise OSError('No ' + os.environ['DATA_TOKEN'])"
    project.write({"models.py": failing})
    status, printed = project.run(*command, DATA_TOKEN=AWKWARD)
    assert status == 2 and "OSError: No ***" in printed
    assert not leaks(printed, *(path.read_bytes() for path in project.root.glob("nsreport-out/*")))


def test_a_changed_command_is_a_gate_change_without_its_text_and_verify_finds_it(project):
    old, new = (f"prepare = '''\ntrue {'x' * 400}\ntrue `true` {part}\n'''" for part in ("q7Zk", "93Xw"))
    project.commit({"nsreport.toml": CONFIG + old, ".gitignore": "nsreport-out"})
    project.write({"nsreport.toml": CONFIG + new})
    status, printed = project.run("build", "--base-ref", "HEAD")

    report = project.report()
    (change,) = report["base"]["gate_changes"]
    assert (status, report["verdict"], change["what"]) == (0, "warn", "prepare")
    assert change["before"] != change["after"]
    assert "--prepare" not in report["command"]
    assert not leaks(printed, *project.files().values())
    assert project.run("verify", "nsreport-out/report.json")[0] == 0


def test_shards_merge_only_with_one_command_and_verify_asks_for_it(project):
    for out, shard, word in [("a", "1/2", SECRET), ("b", "2/2", SECRET), ("other", "2/2", f"{SECRET}2")]:
        project.run("build", "--shard", shard, "--out", out, "--prepare", f"true {word}")
    status, refusal = project.run("merge", "a", "other")
    assert status == 2 and "`prepare`" in refusal
    assert project.run("merge", "a", "b")[0] == 0
    assert not leaks(refusal, *project.files("a").values(), *project.files().values())

    status, printed = project.run("verify", "nsreport-out/report.json")
    assert status == 2 and "verify --prepare COMMAND" in printed
    status, printed = project.run("verify", "nsreport-out/report.json", "--prepare", f"true {SECRET}")
    assert status == 0 and "is not the command" not in printed
    with pytest.raises(PrepareError, match="Give the command itself"):
        run_prepare(Workers(Options(prepare=project.report()["options"]["prepare"]), project.temporary))


def test_a_masked_option_is_restored_from_the_configuration_or_asked_for(project, monkeypatch):
    monkeypatch.setenv("DATA_TOKEN", SECRET)
    recorded = Options(inputs="***.npy")
    with pytest.raises(NsreportError, match=r"`--inputs`.*configuration file"):
        restored(recorded, None, None)
    project.write({"gate.toml": f'inputs = "{SECRET}.npy"'})
    assert restored(recorded, project.root / "gate.toml", None).inputs == f"{SECRET}.npy"
