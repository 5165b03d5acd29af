"""Sizes, against the tensors that the models hold."""

import copy
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.ao import quantization as tq

import nsreport
from nsreport.judging.figures.sizes import FloatCosts
from tests import flows, language_models, libraries

ROWS, WIDTH = 200, 32
TABLE = ROWS * WIDTH
IDS = torch.arange(32).view(8, 4)
BOTH = {"head": tq.default_dynamic_qconfig, "embed": tq.float_qparams_weight_only_qconfig}


def tied(through_data=False):
    torch.manual_seed(0)
    model = nn.Sequential(
        OrderedDict(embed=nn.Embedding(ROWS, WIDTH), head=nn.Linear(WIDTH, ROWS, bias=False))
    )
    if through_data:
        model.head.weight.data = model.embed.weight.data
    else:
        model.head.weight = model.embed.weight
    return model.eval()


def measured(reference, candidate, inputs=IDS):
    return nsreport.compare(reference, candidate, inputs, blame_batches=0).runs[0].current


def quantizing(*names):
    return tq.quantize_dynamic(tied(), {name: BOTH[name] for name in names})


@pytest.mark.parametrize("through_data", [False, True])
def test_quantizing_a_tied_head_adds_a_copy(through_data):
    coverage = measured(tied(through_data), quantizing("head")).coverage
    assert coverage.reference_weight_bytes == 4 * TABLE
    assert coverage.weight_bytes == 4 * TABLE + TABLE + 4


@pytest.mark.parametrize("names", [["head"], ["embed"], ["head", "embed"]])
def test_a_tied_weight_is_quantized_once_whichever_layer_quantizes_it(names):
    coverage = measured(tied(), quantizing(*names)).coverage
    assert coverage.weights == coverage.compared_weights == coverage.quantized_weights == TABLE


def test_the_quantized_share_is_of_the_models_own_count_of_parameters():
    model = language_models.llama()
    model.lm_head.weight = model.model.embed_tokens.weight
    candidate = tq.quantize_dynamic(model, {"model.layers"})
    coverage = measured(model, candidate, language_models.padded(1)).coverage
    linears = [each.weight for each in model.model.modules() if isinstance(each, nn.Linear)]
    assert coverage.weights == sum(each.numel() for each in model.parameters())
    assert coverage.quantized_weights == sum(each.numel() for each in linears)


def test_a_tie_that_the_candidate_lost_counts_twice():
    untied = tied()
    untied.head.weight = nn.Parameter(untied.head.weight.clone())
    assert measured(tied(), tied()).coverage.weight_bytes == 4 * TABLE
    assert measured(tied(), untied).coverage.weight_bytes == 8 * TABLE


@pytest.mark.parametrize(
    ("quantized", "kept"),
    [({"head"}, {"head"}), (set(BOTH), {"head"}), (set(BOTH), {"embed"}), (set(BOTH), set(BOTH))],
)
def test_the_cost_of_keeping_tied_layers_float_is_what_the_rebuilt_model_adds(quantized, kept):
    before, after = (measured(tied(), quantizing(*names)) for names in (quantized, quantized - kept))
    assert FloatCosts(before.layers).of(kept) == after.coverage.weight_bytes - before.coverage.weight_bytes


def test_a_module_that_is_called_twice_counts_once_and_two_packed_copies_twice():
    torch.manual_seed(0)
    first, second = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
    second.weight = first.weight
    model = nn.Sequential(first, second)
    twice = Twice(model).eval()
    coverage = measured(twice, tq.quantize_dynamic(copy.deepcopy(twice)), torch.randn(8, WIDTH)).coverage
    assert (coverage.reference_weight_bytes, coverage.weight_bytes) == (4 * WIDTH**2, 2 * (WIDTH**2 + 4))


class Twice(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return self.inner(self.inner(x))


def test_the_packed_size_and_the_size_that_is_held_are_both_shown(tmp_path):
    model, data = flows.mlp(width=64, inputs=64), flows.noise(8, 64)
    ao = libraries.torchao_api()
    config = ao.IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=ao.PerGroup(32))
    report = nsreport.compare(model, libraries.torchao(model, config), data, blame_batches=0)
    count, coverage = (64 + 64 + 8) * 64, report.runs[0].current.coverage
    # A byte for each weight, and for each group a float32 scale and a zero point that is always 0.
    packed, held = count // 2 + count // 32 * 4, count + count // 32 * 5
    assert (coverage.weight_bytes, coverage.held_bytes) == (packed, held)
    report.save(tmp_path)
    words = f"to {packed / 1000:.1f} kB when packed; the model holds {held / 1000:.1f} kB"
    assert words in (tmp_path / "report.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("experts", ["grouped_mm", "eager"])
def test_experts_are_weights(experts):
    transformers = pytest.importorskip("transformers", minversion="5")
    config = transformers.MixtralConfig(
        vocab_size=50, hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=4,
        num_key_value_heads=2, num_local_experts=4, experts_implementation=experts, use_cache=False,
    )  # fmt: skip
    model = transformers.MixtralForCausalLM(config).eval()
    result = measured(model, flows.dynamic(model), [{"input_ids": torch.arange(40).view(4, 10)}])
    matrices = sum(each.numel() for each in model.parameters() if each.ndim > 1)
    assert result.coverage.reference_weight_bytes == 4 * matrices
    assert result.coverage.compared_weights == matrices
    assert "left-float" in {finding.cause for finding in result.findings}
