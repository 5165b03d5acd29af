import copy
import gc
import math

import pytest
import torch
from pytest import approx
from torch import nn

import nsreport
from nsreport.errors import ComparisonError
from tests import flows
from tests.matching.test_pairing import DATA, Formula
from tests.oracle import causes, layers, measured, sqnr, tapped, total_share


def test_an_in_place_op_does_not_overwrite_what_was_logged():
    model = Formula(lambda m, x: m.b(m.a(x).relu_().mul_(3)))
    candidate = flows.dynamic(model)
    found = layers(measured(model, candidate, DATA))
    assert found["a"].cumulative_sqnr_db == approx(
        sqnr(tapped(model, "a", DATA), tapped(candidate, "a", DATA)), abs=0.01
    )
    assert found["relu"].local_sqnr_db == found["mul"].local_sqnr_db == 200


@pytest.mark.parametrize("fill", [-math.inf, torch.finfo(torch.float32).min, -10000])
def test_masked_positions_are_left_out_of_the_sums(fill):
    mask = torch.zeros(16).masked_fill(torch.arange(16) >= 10, fill)
    model = Formula(lambda m, x: m.b((m.a(x) + mask).softmax(-1)))
    candidate = flows.dynamic(model)
    result = measured(model, candidate, DATA)
    ours, theirs = ([y[:, :10] for y in tapped(side, "a", DATA)] for side in (model, candidate))
    assert layers(result)["add"].cumulative_sqnr_db == approx(sqnr(ours, theirs), abs=0.01)
    assert layers(result)["softmax"].inputs[0].sqnr_db == approx(sqnr(ours, theirs), abs=0.01)
    assert total_share(result) == approx(1, abs=0.1) and not result.doubts


def test_a_large_negative_activation_is_no_mask():
    model = Formula(lambda m, x: m.b(m.a(x)))
    model.a.bias.data[0] = -20000
    candidate = flows.dynamic(model)
    expected = sqnr(tapped(model, "a", DATA), tapped(candidate, "a", DATA))
    assert layers(measured(model, candidate, DATA))["a"].cumulative_sqnr_db == approx(expected, abs=0.01)


def test_a_channels_last_replacement_does_not_break_a_later_view():
    class Net(nn.Module):
        def __init__(self, flatten):
            super().__init__()
            self.conv, self.fc, self.flatten = nn.Conv2d(3, 4, 3), nn.Linear(256, 4), flatten

        def forward(self, x):
            return self.fc(self.flatten(self.conv(x)))

    model, data = Net(lambda y: y.view(-1, 256)).eval(), flows.images()
    source = copy.deepcopy(model)
    source.flatten = lambda y: y.reshape(-1, 256)
    assert 20 < layers(measured(model, flows.eager(source, data), data))["fc"].local_sqnr_db < 70


def test_a_batch_that_takes_another_path_is_traced_afresh():
    model = Formula(lambda m, x: m.c(m.a(x) if x.sum() > 0 else m.b(x).tanh()))
    candidate, data = flows.dynamic(model), [DATA[0].abs(), -DATA[1].abs(), DATA[2].abs()]
    found = layers(measured(model, candidate, data))
    for name, seen in (("a", data[::2]), ("b", data[1:2]), ("c", data)):
        assert found[name].cumulative_sqnr_db == approx(
            sqnr(tapped(model, name, seen), tapped(candidate, name, seen)), abs=0.01
        )


class Experts(nn.Module):
    def __init__(self):
        super().__init__()
        self.router, self.head = nn.Linear(16, 4), nn.Linear(16, 4)
        self.experts = nn.ModuleList(nn.Linear(16, 16) for _ in range(4))

    def forward(self, x):
        weights, chosen = self.router(x).softmax(-1).topk(2)
        mixed = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            rows, rank = torch.where(chosen == number)
            if len(rows):
                mixed.index_add_(0, rows, expert(x[rows]) * weights[rows, rank, None])
        return self.head(mixed + x)


def test_rerouted_layers_have_no_cumulative_figure_and_routing_has_its_own_share():
    model, data = Experts().eval(), flows.noise(400, 16)
    candidate = flows.dynamic(model)
    result = measured(model, candidate, data)
    found = layers(result)
    assert found["experts.0"].cumulative_sqnr_db is None and 30 < found["experts.0"].local_sqnr_db < 70
    assert found["head"].cumulative_sqnr_db == approx(
        sqnr(tapped(model, "head", data), tapped(candidate, "head", data)), abs=0.01
    )
    assert found["topk"].share > 0.3 and total_share(result) == approx(1, abs=0.1)
    assert [doubt.partition(",")[0] for doubt in result.doubts] == ["Some layers have no cumulative figure"]


def test_a_small_memory_budget_spills_to_disk_and_gives_the_same_figures(monkeypatch):
    model, data = flows.ConvNet(), flows.noise(8, 3, 20, 20)
    candidate = flows.fx(model, data)
    whole, saved, save = measured(model, candidate, data), [], torch.save
    monkeypatch.setattr(torch, "save", lambda *args, **how: saved.append(save(*args, **how)))
    assert measured(model, candidate, data, max_memory="350kB") == whole
    assert saved


def test_a_batch_that_cannot_fit_is_refused_with_the_size_that_would():
    model, data = flows.ConvNet(), flows.noise(8, 3, 20, 20)
    # The largest layer has 8 x 18 x 18 floats a sample, of which four copies are held.
    with pytest.raises(ComparisonError, match="batch size of 3 would fit"):
        nsreport.compare(model, model, data, max_memory=3 * 4 * 4 * 8 * 18 * 18 + 1)


def test_no_tensor_is_kept_from_one_batch_to_the_next():
    model, counts = flows.mlp(), []

    def count_tensors(output, labels):
        gc.collect()
        counts.append(sum(type(each) is torch.Tensor for each in gc.get_objects()))
        return 0

    measured(model, flows.dynamic(model), flows.noise(8, 16, count=4), metric=count_tensors, blame_batches=0)
    assert counts[-1] == counts[3]


def test_the_first_layer_to_overflow_is_named_and_the_gate_fails():
    model = flows.mlp()
    model[0].weight.data *= 1e3
    model[2].weight.data *= 1e3
    model[3] = nn.Identity()
    report = nsreport.compare(model, flows.cast(model, torch.float16), DATA)
    result = report.runs[0].current
    assert (report.verdict, result.outputs[0].sqnr_db, causes(result)["non-finite"].layers) == (
        "fail",
        None,
        ["2"],
    )
    assert "NaN" not in report.model_dump_json().replace("inf or NaN", "")
