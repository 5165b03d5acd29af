import copy

import pytest
import torch
from pytest import approx
from torch import nn

from tests import flows
from tests.matching.test_pairing import DATA, Formula
from tests.oracle import layers, measured, outputs, total_share


def only(model, name):
    return flows.dynamic(model, spec={name})


def test_shares_of_a_sum_are_each_errors_projection_on_the_total():
    model = Formula(lambda m, x: 4 * m.a(x) + 2 * m.b(x) + m.c(x))
    exact = torch.cat(outputs(model, DATA))
    errors = {name: torch.cat(outputs(only(model, name), DATA)) - exact for name in "abc"}
    total = sum(errors.values())
    found = layers(measured(model, flows.dynamic(model), DATA))
    for name, error in errors.items():
        assert found[name].share == approx(((error * total).sum() / total.square().sum()).item(), abs=1e-3)


def in_place_and_aliased(m, x):
    y = m.a(x)
    view = y.view(-1, 4, 4)
    y.relu_()
    y += m.b(x)
    return m.c(view.flatten(1).tanh_())


def without_gradients(context):
    def formula(m, x):
        with context():
            y = m.b(m.a(x).tanh())
        return m.c(y.detach().data)

    return formula


def filled_by_assignment(m, x):
    y = torch.zeros(len(x), 16)
    y[:, :8] = m.a(x)[:, :8]
    y[:, 8:].copy_(m.b(x)[:, 8:])
    return m.c(y)


@pytest.mark.parametrize(
    "formula",
    [
        in_place_and_aliased,
        without_gradients(torch.no_grad),
        without_gradients(torch.inference_mode),
        filled_by_assignment,
    ],
)
def test_the_one_quantized_layer_gets_all_the_blame(formula):
    model = Formula(formula)
    result = measured(model, only(model, "a"), DATA)
    assert {layer.name: layer.share for layer in result.layers if layer.share} == {"a": approx(1, abs=0.03)}


def test_every_output_of_an_lstm_is_replaced():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.head = nn.LSTM(8, 8, batch_first=True), nn.Linear(8, 4)

        def forward(self, x):
            return self.head(self.lstm(x)[1][0][-1])

    model = Net().eval()
    found = layers(measured(model, only(model, "lstm"), flows.noise(4, 5, 8)))
    assert (found["lstm"].share, found["head"].local_sqnr_db) == (approx(1, abs=0.01), 200)


def test_a_bfloat16_reference_is_upcast():
    model = flows.cast(flows.mlp(), torch.bfloat16)
    assert total_share(measured(model, flows.torchao(model, "int4"), DATA)) == approx(1, abs=0.05)


def test_identical_models_have_no_shares():
    model = flows.mlp()
    result = measured(model, copy.deepcopy(model), DATA)
    assert {layer.share for layer in result.layers} == {None}
    assert (result.outputs[0].sqnr_db, result.blame.unexplained) == (200, None)


def test_an_inherited_scale_is_charged_to_its_owner():
    model, data = flows.ConvNet(), flows.images()
    found = layers(measured(model, flows.fx(model, data), data))
    assert found["pool"].own_share > 0 == found["pool"].share
    assert found["block:add"].share == approx(
        found["block:add"].own_share + found["pool"].own_share, abs=1e-5
    )


def test_what_no_gradient_reaches_is_unexplained_not_scaled_away():
    model = Formula(lambda m, x: m.b(x) / 100 + (m.a(x) * 20).round())
    result = measured(model, flows.dynamic(model), DATA)
    assert result.blame.unexplained > 0.9 and result.blame.steps > 4
    assert "do not add up" in result.doubts[0]


def test_an_op_without_a_derivative_leaves_local_errors_and_says_why():
    model = Formula(lambda m, x: torch.special.bessel_j0(torch.igamma(m.a(x).abs() + 1, x.abs())))
    result = measured(model, flows.dynamic(model), DATA)
    assert result.blame.method == "local-error" or result.blame.unexplained == approx(1)
    assert layers(result)["a"].local_sqnr_db > 20


def test_the_number_of_passes_does_not_depend_on_the_number_of_layers():
    def passes(depth):
        model, calls = flows.ready(nn.Sequential(*(nn.Linear(16, 16) for _ in range(depth)))), []
        candidate = flows.dynamic(model)
        model.register_forward_pre_hook(lambda *args: calls.append(1))
        measured(model, candidate, DATA)
        return len(calls)

    assert passes(20) == passes(40)
