import copy

import pytest
import torch
from pytest import approx

import nsreport
from tests import flows

suite = pytest.importorskip("torch.ao.ns._numeric_suite_fx")
compute_sqnr = pytest.importorskip("torch.ao.ns.fx.utils").compute_sqnr
DATA = flows.noise(8, 16, count=1)


@pytest.fixture
def models():
    model = flows.mlp()
    return model, flows.fx(model, DATA)


def figures(results, kind):
    return {
        entry["ref_node_name"].lstrip("_"): float(entry["sqnr" if "sqnr" in entry else "comparisons"][0])
        for layer in results.values()
        for entry in layer.get(kind, {}).get("int8", [])
        if entry["ref_node_name"] != "quantize"
    }


def torchs(results):
    suite.extend_logger_results_with_comparison(results, "float", "int8", compute_sqnr, "sqnr")
    return results


def test_our_figures_equal_torchs(models):
    model, candidate = models
    traced = torch.fx.symbolic_trace(copy.deepcopy(model))
    ours = nsreport.numeric_suite_results("float", model, "int8", candidate, DATA)
    weights = torchs(suite.extract_weights("float", traced, "int8", candidate))
    assert figures(ours, "weight") == approx(figures(weights, "weight"), abs=0.01)
    logged = suite.add_loggers("float", traced, "int8", copy.deepcopy(candidate), suite.OutputLogger)
    for each in logged:
        each(DATA[0])
    theirs = figures(torchs(suite.extract_logger_info(*logged, suite.OutputLogger, "int8")), "node_output")
    assert len(theirs) == 4 and figures(ours, "node_output") == approx(theirs, abs=0.01)


@pytest.mark.parametrize("shadow", [False, True])
def test_torch_can_extend_the_results_and_tensors_are_kept_only_on_request(models, shadow):
    results = torchs(
        nsreport.numeric_suite_results("float", models[0], "int8", models[1], DATA, keep=["2"], shadow=shadow)
    )
    assert list(results["2"]) == ["weight", "node_input", "node_output"]
    for by_model in results["2"].values():
        (entry,) = by_model["int8"]
        assert float(entry["sqnr"][0]) == approx(float(entry["comparisons"][0]), abs=0.01)
    assert [entry["values"] for kind in results["0"].values() for entry in kind["float"]] == [[], [], []]
