"""Size, speed and other recipes beside the candidate's quality."""

import time

import pytest
import torch
from pytest import approx
from torch import nn
from torch.ao import quantization as tq

import nsreport
from nsreport.config.file import load_options
from nsreport.config.options import Options
from nsreport.errors import ConfigError, InputError
from nsreport.measuring.plain.latency import summarize
from nsreport.report import verify
from nsreport.report.file import read_report
from tests.heads import Heads, X, current, int8, ruined, said
from tests.oracle import sqnr
from tests.rendering.markup import on_github

MODEL = Heads(lambda a, b: b)
BATCHES = list(X.split(32))


def partly(*names):
    return tq.quantize_dynamic(MODEL, set(names))


def commented(report, folder):
    report.save(folder)
    return on_github((folder / "comment.md").read_text()).text


def test_growth_is_shown_and_gated_against_the_previous_model(tmp_path):
    def change(**options):
        return nsreport.compare(
            int8(MODEL), partly("b"), X, reference=MODEL, blame_batches=0, max_drop=99, **options
        )

    def grew(report):
        return [reason for reason in said(report) if reason[0] != "less-quantized"]

    report = change()
    before, after = (each.coverage.weight_bytes for each in (report.runs[0].previous, current(report)))
    assert after - before == approx(3 * (16 + 4) * 32, abs=16)
    percent = 100 * (after / before - 1)
    assert f"+{percent:.1f}%" in commented(report, tmp_path)
    assert grew(change(max_growth=percent + 1)) == []
    assert grew(change(max_growth=percent - 1)) == [("grew", "fail")]
    assert {verdict for _, verdict in said(change(max_growth=0, accept_drop=True))} == {"warn"}
    assert Options(max_growth="5 %").max_growth == 5


def test_a_limit_on_growth_without_two_sizes_is_no_plain_pass():
    alone = nsreport.compare(MODEL, int8(MODEL), X, min_sqnr=0, max_growth=5, blame_batches=0)
    with torch.no_grad():
        result = int8(MODEL)(X).numpy()
    unseen = nsreport.compare(
        int8(MODEL), lambda x: result, X, reference=MODEL, max_growth=5, blame_batches=0
    )
    assert said(alone) == [("no-previous", "warn")]
    assert ("limit-not-applied", "error") in said(unseen)


@pytest.fixture
def taking(monkeypatch):
    """Makes a model advance a clock that nothing else moves."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def slowed(model, seconds):
        model.register_forward_hook(lambda *_: now.__setitem__(0, now[0] + seconds))
        return model

    return slowed


def test_latency_is_of_what_ships_never_gates_and_is_not_verified(taking, tmp_path):
    reference, twin, shipped = (
        taking(Heads(lambda a, b: b), 1),
        taking(int8(MODEL), 9),
        taking(int8(MODEL), 2),
    )
    options = {"recipes": {"fast": taking(int8(MODEL), 0.5)}, "min_sqnr": 0, "blame_batches": 0}
    report = nsreport.compare(reference, twin, BATCHES, shipped=shipped, latency=True, **options)
    assert (current(report).latency.ratio, current(report).recipes[0].latency.ratio) == (2, 0.5)
    assert report.verdict == "pass"
    text = commented(report, tmp_path)
    assert "The quantized model is slower than the reference" in text and "0.50×, faster" in text

    untimed = nsreport.compare(reference, twin, BATCHES, shipped=shipped, **options)
    assert current(untimed).latency is None and not list(verify.differing_figures(report, untimed))
    assert not verify.options_to_repeat(report.replace(command=["nsreport"])).latency


@pytest.mark.parametrize(("rounds", "trimmed"), [(6, 0), (8, 0), (9, 1), (15, 3), (25, 7)])
def test_the_ratios_interval_is_that_of_a_sign_test(rounds, trimmed):
    """`trimmed` is from a table of the binomial distribution."""
    found = summarize([2.0] * rounds, [2.0 * (rounds - at) for at in range(rounds)], 1)
    assert (found.interval.low, found.ratio, found.interval.high) == (
        1 + trimmed,
        (rounds + 1) / 2,
        rounds - trimmed,
    )


def test_recipes_are_ranked_and_only_the_candidate_is_gated(tmp_path):
    broken = int8(MODEL, then=lambda result: result * torch.nan)
    recipes = {"head": partly("b"), "float": Heads(lambda a, b: b), "ruined": ruined(MODEL), "nan": broken}
    report = nsreport.compare(MODEL, int8(MODEL), BATCHES, recipes=recipes, min_sqnr=20, blame_batches=0)
    assert report.verdict == "pass"
    found = {each.name: each for each in current(report).recipes}
    assert {name for name, each in found.items() if each.is_unbeaten} == {"head", "float"}
    assert found["float"].weight_bytes == current(report).coverage.reference_weight_bytes
    assert found["ruined"].weight_bytes == current(report).coverage.weight_bytes
    with torch.no_grad():
        for name in ("head", "ruined"):
            plain = (torch.cat([model(x) for x in BATCHES]) for model in (MODEL, recipes[name]))
            assert found[name].outputs[0].sqnr_db == approx(sqnr(*plain), abs=0.01)

    text = commented(report, tmp_path)
    assert "candidate ★" in text and "head ★" in text and "ruined ★" not in text and "inf/NaN" in text
    assert read_report(tmp_path / "report.json") == report


def test_the_references_passes_do_not_grow_with_recipes_and_batches():
    def calls(batches, recipes):
        model, seen = Heads(lambda a, b: b), []
        recipes = {name: int8(model) for name in recipes}
        candidate = int8(model)
        model.register_forward_hook(lambda *_: seen.append(1))
        nsreport.compare(model, candidate, batches, recipes=recipes, blame_batches=0)
        return len(seen)

    assert calls(BATCHES, "ab") - calls(BATCHES, "") == calls(BATCHES[:2], "ab") - calls(BATCHES[:2], "")


def test_a_recipe_that_fails_is_named():
    with pytest.raises(InputError, match="--recipe narrow"):
        nsreport.compare(MODEL, int8(MODEL), X, recipes={"narrow": nn.Linear(3, 3)}, blame_batches=0)


@pytest.mark.parametrize("written", ['recipe = ["a=m.py:f"]', '[recipes]\na = "m.py:f"'])
def test_a_recipes_path_is_relative_to_its_configuration(written, tmp_path):
    (tmp_path / "ci").mkdir()
    (tmp_path / "ci/gate.toml").write_text(written)
    assert load_options(tmp_path / "ci/gate.toml", {}, tmp_path).recipes == {"a": "ci/m.py:f"}


@pytest.mark.parametrize(
    ("given", "advice"),
    [("m.py:f", "NAME=SPEC"), (["a=x", "a=y"], "taken"), ("candidate=x", "taken"), ("a b=x", "letters")],
)
def test_a_wrong_recipe_says_what_is_expected(given, advice):
    with pytest.raises(ConfigError, match=advice):
        Options(recipes=given)
