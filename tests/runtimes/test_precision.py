"""A half-precision reference against a candidate that computes in another dtype."""

import copy

import pytest
import torch
from pytest import approx
from torch import nn

from nsreport.errors import InputError
from tests import flows
from tests.oracle import measured, outputs, sqnr, total_share

DATA = [x.bfloat16().float() for x in flows.noise(8, 32)]


def half(dtype=torch.bfloat16):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(32, 32), nn.LayerNorm(32), nn.ReLU(), nn.Linear(32, 8)).to(dtype).eval()


def wide(model):
    return copy.deepcopy(model).float()


def held(model):
    return [(each.dtype, each.data_ptr()) for each in model.state_dict().values()]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("is_inference", [False, True])
def test_the_same_weights_in_float32_are_exact_and_the_model_is_left_as_it_was(dtype, is_inference):
    with torch.inference_mode(is_inference):
        model = half(dtype)
    before = held(model)
    result = measured(model, wide(model), [x.to(dtype) for x in DATA])
    assert result.outputs[0].sums.gated.error == 0
    assert held(model) == before
    assert result.coverage.reference_weight_bytes == 2 * (32 * 32 + 32 + 32 * 8)
    assert any("ran in float32" in note for note in result.notes)


@pytest.mark.parametrize("is_hidden", [False, True])
def test_a_quantized_candidate_is_charged_with_its_own_error_only(is_hidden):
    model = half()
    quantized = flows.dynamic(wide(model))
    parts = [quantized]
    result = measured(model, (lambda x: parts[0](x)) if is_hidden else quantized, DATA)
    expected = sqnr(outputs(wide(model), DATA), outputs(quantized, DATA))
    assert result.outputs[0].sqnr_db == approx(expected, abs=0.01)
    assert total_share(result) == approx(1, abs=0.05) and not result.doubts


def test_a_candidate_of_the_same_dtype_meets_the_reference_as_it_is():
    result = measured(half(), half(), DATA)
    assert result.outputs[0].sums.gated.error == 0 and not result.notes


def test_the_model_gets_its_tensors_back_after_a_failure():
    model = half()
    before = held(model)
    with pytest.raises(InputError, match="candidate fails"):
        measured(model, nn.Linear(5, 8), DATA)
    assert held(model) == before


class Casting(nn.Sequential):
    def forward(self, x):
        return super().forward(x.bfloat16())


def test_a_reference_that_names_its_dtype_runs_as_it_is():
    model, candidate = Casting(*half()).eval(), wide(half())
    result = measured(model, candidate, DATA)
    assert result.outputs[0].sqnr_db == approx(sqnr(outputs(model, DATA), outputs(candidate, DATA)), abs=0.01)
    assert any("does not run in float32" in note for note in result.notes)


def test_the_reference_is_timed_in_its_own_dtype(monkeypatch):
    model, seen = half(), []
    model[0].register_forward_hook(lambda module, args, result: seen.append(result.dtype))
    monkeypatch.setattr("nsreport.measuring.plain.latency._MOST_CALLS", 1)
    result = measured(model, wide(half()), DATA, latency=True)
    assert seen.count(torch.bfloat16) >= result.latency.rounds
    assert not result.doubts and not result.keeps_state


def test_weights_that_are_tied_through_their_data_stay_one():
    model = nn.Sequential(nn.Linear(32, 32), nn.Linear(32, 32)).bfloat16().eval()
    model[1].weight.data = model[0].weight.data
    assert measured(model, wide(model), DATA).coverage.reference_weight_bytes == 2 * 32 * 32
