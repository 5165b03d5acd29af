"""What commit 549f8ab released still works. Additions are fine, so what is stored must be a subset.

These tests use only what users can: the library's names, the command line, action.yml and the templates.
"""

import html
import inspect
import json
import re
import shutil
import subprocess
import sys
import typing
from pathlib import Path

import click
import jinja2
import jsonschema
import pydantic
import pytest
import yaml
from click.testing import CliRunner

import nsreport
from nsreport.cli import main

ROOT = Path(__file__).parents[1]
RELEASED = ROOT / "tests/fixtures/549f8ab"
VERDICTS = {
    "whole": "pass",
    "whole-shard-1": "warn",
    "whole-shard-2": "warn",
    "whole-merged": "pass",
    "metric": "fail",
    "metric-shard-1": "warn",
    "metric-shard-2": "warn",
    "metric-merged": "fail",
    "base": "fail",
    "three-way": "warn",
    "error": "error",
}
EXIT_CODES = {"pass": 0, "warn": 0, "fail": 1, "error": 2}
DOCUMENTS = ("comment.md", "report.md", "report.html")


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def assert_fits_the_schema(path):
    schema = read_json(ROOT / "docs/report.schema.json")
    jsonschema.validators.validator_for(schema)(schema).validate(
        nsreport.read_report(path).model_dump(mode="json")
    )


def stored(name):
    return RELEASED / f"reports/{name}.json"


def surface(part):
    return read_json(RELEASED / "surface.json")[part]


def lost(released, found, path=""):
    """Where `found` lacks or changes something of `released`. Keys may be added at any depth."""
    if isinstance(released, dict) and isinstance(found, dict):
        gone = [f"{path}/{key} is gone" for key in released if key not in found]
        pairs = [(key, value, found[key]) for key, value in released.items() if key in found]
    elif isinstance(released, list) and isinstance(found, list) and len(released) == len(found):
        gone, pairs = [], zip(range(len(found)), released, found, strict=True)
    else:
        return [] if released == found else [f"{path} was {released!r} and is {found!r}"]
    return gone + [problem for key, old, new in pairs for problem in lost(old, new, f"{path}/{key}")]


def in_format_2(value):
    """Each fact of a report of format 1, at the place that it has now."""
    if not isinstance(value, dict):
        return [in_format_2(each) for each in value] if isinstance(value, list) else value
    found = {key: each if key == "options" else in_format_2(each) for key, each in value.items()}
    if "runs" in found:
        found["format"] = 2
    if found.get("code") == "no-gate":
        found["code"] = "no-previous"
    if metric := found.pop("metric", None):
        name = metric.pop("name")
        found.setdefault("metrics", [{"name": name, "totals": metric}])
        assert lost({"name": name, "totals": metric}, found["metrics"][0]) == []
    for score in found.get("metrics", []):
        if score.get("totals"):
            assert score["totals"].pop("name", score["name"]) == score["name"]
    # These went into the split of a layer's error, which replaces what was guessed from them.
    for key in ("bias_error", "overflow_error", "noise_gain"):
        found.pop(key, None)
    if "logits" in found:
        _move_an_outputs_facts(found)
    return found


def _move_an_outputs_facts(output):
    if output.pop("logits"):
        output["reading"] = {**(output.get("reading") or {}), "role": "logits"}
    sums = output["sums"]
    agreeing, labels = sums.pop("agreeing_rows"), sums.pop("labels", None)
    if labels:
        batches = [
            {"batch": b["batch"], "total": b["signal"], "wrong": b["error"]} for b in sums.pop("batches")
        ]
        sums["answers"] = {
            "count": labels.pop("count"),
            "wrong": labels.pop("differing"),
            "differences": labels.pop("first"),
            "batches": batches,
        }
        commonest = sums["answers"]["count"] - labels.pop("uncommon")
        sums["answers"]["classes"] = {"the commonest": [commonest, 0, 0]}
        assert labels == {}
    elif sums["rows"]:
        sums["answers"] = {"wrong": sums["rows"] - agreeing}


def run(*words):
    return CliRunner().invoke(main, [str(word) for word in words])


def render(report, out, templates=None):
    result = run("render", report, "--out", out, *(["--templates", templates] if templates else []))
    assert result.exit_code == 0, result.output
    return {name: (out / name).read_text("utf-8") for name in DOCUMENTS}


def merge(out, *names):
    result = run("merge", *map(stored, names), "--out", out)
    merged = read_json(out / "report.json")
    assert result.exit_code == EXIT_CODES[merged["verdict"]], result.output
    return merged


def templates_in(folder, sources):
    folder.mkdir()
    for name, source in sources.items():
        (folder / name).write_text(source, "utf-8")
    return folder


def plain(document):
    """The text, without the tags and escapes of HTML and Markdown."""
    text = re.sub(r"(?s)<(style|script)\b.*?</\1>|<[/!]?[a-z][^>]*>", "", document)
    return re.sub(r"[\\`*]", "", html.unescape(text))


# Reports


@pytest.mark.parametrize("name", VERDICTS)
def test_a_report_loads_and_saves_with_every_field(name, tmp_path):
    released, report = in_format_2(read_json(stored(name))), nsreport.read_report(stored(name))
    report.save(tmp_path)
    assert report.verdict == VERDICTS[name]
    assert lost(released, report.model_dump(mode="json")) == []
    assert lost(released, read_json(tmp_path / "report.json")) == []


@pytest.mark.parametrize("name", VERDICTS)
def test_a_report_fits_the_published_schema_once_it_is_read(name):
    assert_fits_the_schema(stored(name))


def gated_db(output):
    return output["centred_sqnr_db" if output["logits"] else "sqnr_db"]


def story(report):
    """What even the comment must say."""
    words = [report["error"]] if report["error"] else []
    for each in report["runs"]:
        if each["error"]:
            words.append(each["error"].splitlines()[0])
        if each["current"]:
            words.append(f"{min(map(gated_db, each['current']['outputs'])):.1f} dB")
        if each["current"] and each["current"]["metric"]:
            words.append(each["current"]["metric"]["name"])
        if each["change"]:
            words += [f"{abs(each['change']['drop_db']):.1f} dB", *each["change"]["culprits"]]
    return [plain(word) for word in words]


@pytest.mark.parametrize("name", VERDICTS)
def test_a_report_renders_with_its_verdict_figures_and_layers(name, tmp_path):
    report = read_json(stored(name))
    layers = [layer for each in report["runs"] if each["current"] for layer in each["current"]["layers"]]
    record = [layer["name"] for layer in layers]
    record += [f"{layer['cumulative_sqnr_db']:.1f}" for layer in layers]
    for file, document in render(stored(name), tmp_path).items():
        text = plain(document)
        expected = story(report) + (record if file != "comment.md" else [])
        assert VERDICTS[name] in text.strip().splitlines()[0].lower(), file
        assert [word for word in expected if word not in text] == [], file


def figures(report):
    """The figures that do not depend on which batches the blame sampled."""
    found = {}
    for each in report["runs"]:
        found[each["backend"], "drop_db"] = each["change"] and each["change"]["drop_db"]
        for side in ("current", "previous"):
            if not (measured := each[side]):
                continue
            of_outputs = ("sqnr_db", "centred_sqnr_db", "top1_agreement", "kl", "cosine", "max_error")
            rows = [
                ("", measured, ("samples", "batches")),
                ("accuracy", measured["accuracy"], ("labelled", "reference_correct", "candidate_correct")),
                *(
                    (row["name"], row["totals"], ("samples", "reference_total", "candidate_total"))
                    for row in measured.get("metrics", [])
                ),
                *((f"output {row['name']}", row, of_outputs) for row in measured["outputs"]),
                *((row["name"], row, ("cumulative_sqnr_db", "local_sqnr_db")) for row in measured["layers"]),
            ]
            for what, row, keys in rows:
                found |= {(each["backend"], side, what, key): row[key] for key in keys if row}
    return found


def judgement(report):
    return {
        "verdict": report["verdict"],
        "reasons": sorted(reason["code"] for reason in report["reasons"]),
        "culprits": [each["change"] and each["change"]["culprits"] for each in report["runs"]],
    }


@pytest.mark.parametrize("name", ["whole", "metric"])
def test_shards_merge_to_the_figures_and_verdict_of_the_whole(name, tmp_path):
    merged = merge(tmp_path, f"{name}-shard-2", f"{name}-shard-1")
    whole, released = (in_format_2(read_json(stored(each))) for each in (name, f"{name}-merged"))
    for expected in (whole, released):
        assert judgement(merged) == judgement(expected)
        assert figures(merged) == pytest.approx(figures(expected))
    assert lost(whole["options"], merged["options"]) == []
    shares = [[layer["share"] for layer in r["runs"][0]["current"]["layers"]] for r in (merged, released)]
    assert shares[0] == pytest.approx(shares[1])


@pytest.mark.parametrize("name", [name for name in VERDICTS if "shard" not in name])
def test_a_report_that_is_judged_again_keeps_its_verdict_and_drop(name, tmp_path):
    again, released = merge(tmp_path, name), in_format_2(read_json(stored(name)))
    assert judgement(again) == judgement(released)
    assert figures(again) == pytest.approx(figures(released))


def test_a_report_can_be_verified(tmp_path):
    import torch

    project = shutil.copytree(RELEASED / "project", tmp_path / "project")
    command = [sys.executable, "-m", "nsreport", "verify", stored("metric")]
    result = subprocess.run(command, cwd=project, capture_output=True, text=True)

    model = torch.nn.Linear(2, 2)
    here = nsreport.compare(model, torch.nn.Linear(2, 2), torch.ones(2, 2)).runs[0].machine
    there = nsreport.read_report(stored("metric")).runs[0].machine
    kernels = {(each.cpu, each.instruction_set, each.packages["torch"]) for each in (here, there)}
    assert result.returncode in ((0,) if len(kernels) == 1 else (0, 1)), result.stdout + result.stderr
    assert "The figures" in result.stdout, result.stderr


# Configurations


def configured_here():
    """The options and the folder of a build's report. The build ends early: the files it names are absent."""
    result = run("build", *(["--config", "ci/gate.toml"] if Path("ci").exists() else []))
    assert result.exit_code == 2, result.output
    (report,) = Path().rglob("report.json")
    return {"out": report.parent.as_posix(), "options": read_json(report)["options"]}


@pytest.mark.parametrize("name", ["every-key", "base-ref", "pyproject", "spellings", "defaults", "subfolder"])
def test_a_configuration_gives_the_same_options(name, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(RELEASED / "configurations" / name, tmp_path / name))
    assert lost(read_json(RELEASED / "configurations/expected.json")[name], configured_here()) == []


# Commands, the library and the Action


def flags(command):
    """By every spelling. Arguments are by position, since users never type their names."""
    found = {}
    arguments = [each for each in command.params if isinstance(each, click.Argument)]
    parent = click.Context(main, **main.context_settings)
    for each in command.get_params(click.Context(command, parent, **command.context_settings)):
        names = (
            [f"argument {arguments.index(each)}"] if each in arguments else each.opts + each.secondary_opts
        )
        for name in names:
            found[name] = {
                "repeatable": each.multiple or each.nargs == -1,
                "switch": getattr(each, "is_flag", False),
                "required": each.required,
                "type": each.type.name,
                **{f"takes {choice}": True for choice in getattr(each.type, "choices", ())},
            }
    return found


def commands():
    context = click.Context(main)
    found = {name: flags(main.get_command(context, name)) for name in main.list_commands(context)}
    return {"nsreport": flags(main), **found}


def parameters(function):
    if not inspect.isfunction(function):
        return {}
    return {
        name: {
            "required": each.default is each.empty and "VAR" not in each.kind.name,
            **({} if each.default is each.empty else {"default": repr(each.default)}),
            **({} if each.kind is each.KEYWORD_ONLY else {"position": position}),
            **({} if each.kind is each.POSITIONAL_ONLY else {"keyword": True}),
        }
        for position, (name, each) in enumerate(inspect.signature(function).parameters.items())
    }


def broken_calls(released, found):
    """What `lost` finds, and new parameters that an old call does not give."""
    return lost(released, found) + [
        f"/{name}/{key} is new and required"
        for name in released
        for key, each in found.get(name, {}).items()
        if each["required"] and key not in released[name]
    ]


def test_every_command_keeps_its_flags():
    broken = broken_calls(surface("commands"), commands())
    # A flag that may now be repeated, or left out, still works when it is given once.
    relaxed = ("repeatable was False and is True", "required was True and is False")
    assert [each for each in broken if not each.endswith(relaxed)] == []


def test_the_library_keeps_its_names_and_signatures():
    found = {name: parameters(getattr(nsreport, name)) for name in nsreport.__all__}
    assert broken_calls(surface("library"), found) == []
    assert issubclass(nsreport.NsreportError, Exception)


def test_the_demo_keeps_its_models():
    from nsreport.demo import models

    found = {name: parameters(getattr(models, name)) for name in dir(models)}
    assert broken_calls(surface("demo"), found) == []


def models_in(annotation):
    if inner := typing.get_args(annotation):
        return [model for each in inner for model in models_in(each)]
    return [annotation] if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel) else []


def attributes(model, path="report"):
    """By the path from the report, since the names of the nested classes are not public."""
    own = {name for name in dir(model) if not name.startswith("_")} - set(dir(pydantic.BaseModel))
    found = {path: sorted(own | set(model.model_fields))}
    for name, field in model.model_fields.items():
        for inner in models_in(field.annotation):
            found |= attributes(inner, f"{path}.{name}")
    return found


def dotted(names_by_path):
    return {f"{path}.{name}" for path, names in names_by_path.items() for name in names}


def test_a_report_keeps_its_attributes():
    gone = dotted(surface("report")) - dotted(attributes(nsreport.Report))
    moved = re.compile(r"\.(current|previous)\.(metric(\.\w+)?|outputs\.(logits|sums\.agreeing_rows))$")
    assert [path for path in gone if not moved.search(path)] == []


def test_a_report_s_properties_keep_their_meaning():
    pair = nsreport.read_report(stored("three-way")).runs[0].current
    expected = [gated_db(each) for each in read_json(stored("three-way"))["runs"][0]["current"]["outputs"]]
    assert [output.gated_db for output in pair.outputs] == expected
    assert pair.worst_output.gated_db == min(expected)

    (metric,) = nsreport.read_report(stored("metric")).runs[0].current.metrics
    assert metric.reference == pytest.approx(metric.totals.reference_total / 32)
    assert metric.candidate == pytest.approx(metric.totals.candidate_total / 32)


def action(root):
    document = yaml.safe_load((root / "action.yml").read_text("utf-8"))
    inputs = {
        name: {"default": each.get("default"), "required": each.get("required", False)}
        for name, each in document["inputs"].items()
    }
    return {"inputs": inputs, "outputs": {name: {"required": False} for name in document["outputs"]}}


def test_the_action_keeps_its_inputs_and_outputs():
    assert broken_calls(surface("action"), action(ROOT)) == []


# Templates


def macros(source):
    """The position of each parameter of each macro."""
    found = jinja2.Environment().parse(source).find_all(jinja2.nodes.Macro) if "macro" in source else []
    return {macro.name: {each.name: at for at, each in enumerate(macro.args)} for macro in found}


def test_every_template_keeps_its_name_and_macros():
    released = surface("templates")
    paths = {name: ROOT / "templates" / name for name in released}
    found = {name: macros(path.read_text("utf-8")) for name, path in paths.items() if path.is_file()}
    assert lost(released, found) == []


@pytest.mark.parametrize("document", DOCUMENTS)
def test_every_block_can_be_replaced(document, tmp_path):
    template = f"{document}.j2"
    blocks = surface("blocks")[template]
    source = f'{{% extends "nsreport/{template}" %}}'
    source += "".join(f"{{% block {name} %}}(own {name}){{% endblock %}}" for name in blocks)
    text = render(stored("base"), tmp_path, templates_in(tmp_path / "own", {template: source}))[document]
    assert [name for name in blocks if f"(own {name})" not in text] == []


@pytest.mark.parametrize("name", ["whole", "metric", "base", "three-way", "error"])
def test_templates_in_the_released_style_render(name, tmp_path):
    report = read_json(stored(name))
    documents = render(stored(name), tmp_path, RELEASED / "templates")
    assert ":root { --accent: teal; }" in documents["report.html"]
    assert f"<p>{report['name']}: ask the inference team.</p>" in documents["report.html"]
    for file, document in documents.items():
        assert [word for word in story(report) if word not in plain(document)] == [], file
