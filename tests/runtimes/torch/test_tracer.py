import copy
import inspect

import pytest
import torch
import torch.nn.functional as F
from pytest import approx
from torch import nn

import nsreport
from nsreport.errors import InputError
from nsreport.graph.kinds import kinds_of
from nsreport.inputs.batch import Batch
from nsreport.runtimes.torch.model import TorchModel
from nsreport.runtimes.torch.tracing.tracer import trace
from tests import flows
from tests.oracle import layers, measured, outputs, sqnr, tapped

DATA = flows.noise(8, 16)


def ops_of(model, batch):
    with TorchModel(model, "model") as subject:
        return trace(subject, Batch((batch,)), {}).graph.ops


def test_an_op_has_its_scope_source_line_named_arguments_and_types():
    ops = ops_of(flows.ConvNet(), flows.images()[0])
    conv, add = (
        next(op for op in ops if op.scope.path == "block.conv1"),
        next(op for op in ops if op.kind == "add"),
    )
    lines, start = inspect.getsourcelines(flows.Block.forward)
    assert (add.scope.path, add.scope.module_class) == ("block", "Block")
    assert (add.source.file.endswith("flows.py"), lines[add.source.line - start].strip()) == (True, "y += x")
    assert (
        conv.arguments["padding"] == (1, 1)
        and conv.arguments["weight"] == "block.conv1.weight: float32[8, 8, 3, 3]"
    )
    assert (conv.declared, str(conv.result)) == ("Tensor", "float32[4, 8, 8, 8]")
    assert [ops[operand.producer].kind for operand in add.operands] == ["batch_norm", "relu"]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        ("quantized.linear_dynamic", ("linear",)),
        ("aten.addmm", ("linear",)),
        ("quantized.conv2d_add_relu", ("conv", "add", "relu")),
        ("quantized.linear_leaky_relu", ("linear", "leaky_relu")),
        ("quantized.leaky_relu", ("leaky_relu",)),
        ("quantized.linear_relu_dynamic_fp16", ("linear", "relu")),
        ("__iadd__", ("add",)),
        ("mylib.warp", ("warp",)),
    ],
)
def test_functions_reduce_to_kinds(function, expected):
    assert kinds_of(function) == expected


def test_an_exported_graph_has_the_scopes_of_its_modules():
    model, data = flows.ConvNet(), flows.images()
    exported = torch.export.export(model, (data[0],), strict=False).module()
    ours, theirs = (
        [(op.kind, op.scope.path) for op in ops_of(m, data[0]) if op.computes] for m in (model, exported)
    )
    assert ours == theirs


def test_a_batch_that_an_export_does_not_take_is_explained():
    model = flows.mlp()
    exported = torch.export.export(model, (DATA[0],)).module()
    with pytest.raises(InputError, match=r"(?s)batch 1 \(float32\[3, 16\]\).*exported with"):
        nsreport.compare(model, exported, [DATA[0], DATA[1][:3]])


def encoder():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    return nn.TransformerEncoder(layer, 1).eval()


@pytest.mark.skipif(
    not hasattr(torch.overrides, "redispatch_function"), reason="this torch cannot look inside"
)
def test_attention_shows_its_two_linears():
    ops = ops_of(encoder(), torch.randn(2, 5, 16))
    assert [op.kind for op in ops if op.scope.path == "layers.0.self_attn" and op.computes] == [
        "linear",
        "attention",
        "linear",
    ]


def test_a_transformer_whose_plain_call_crashes_is_measured_and_the_crash_reported():
    model, data = encoder(), flows.noise(2, 5, 16)
    result = measured(model, flows.dynamic(model), data)
    assert "plain call of the candidate crashes" in result.doubts[0]
    assert 30 < layers(result)["layers.0.linear2"].local_sqnr_db < 70
    assert torch.backends.mha.get_fastpath_enabled()


@pytest.mark.parametrize("most_held", [5, 1000], ids=["large result", "small result"])
def test_a_traced_result_that_differs_from_a_plain_one_is_reported(most_held, monkeypatch):
    monkeypatch.setattr("nsreport.runtimes.torch.first_call._FEW_VALUES", most_held)
    calls = []

    class Counting(nn.Linear):
        def forward(self, x):
            calls.append(None)
            return super().forward(x) * len(calls)

    result = measured(Counting(16, 4), Counting(16, 4), DATA)
    assert "differs between a plain call and a traced one" in result.doubts[0]


def test_a_compiled_model_runs_eagerly():
    def refuse(graph, example):
        raise AssertionError("compiled")

    model = flows.mlp()
    candidate = flows.dynamic(model)
    result = measured(torch.compile(model, backend=refuse), candidate, DATA)
    assert layers(result)["2"].cumulative_sqnr_db == approx(
        sqnr(tapped(model, "2", DATA), tapped(candidate, "2", DATA)), abs=0.01
    )


def test_a_plain_function_is_a_model():
    model = nn.Sequential(nn.Dropout(), *flows.mlp())
    candidate = flows.dynamic(model)
    result = measured(lambda x: model(x) * 2, lambda x: candidate(x) * 2, DATA)
    assert model.training
    assert result.outputs[0].sqnr_db == approx(
        sqnr(outputs(model.eval(), DATA), outputs(candidate, DATA)), abs=0.01
    )
    assert [layer.name for layer in result.layers] == ["1", "2", "3", "4", "5", "mul"]


def test_a_model_in_training_mode_is_measured_in_eval_mode_and_left_as_it_was():
    model, data = flows.ConvNet(), flows.images()
    candidate = flows.fx(model, data)
    expected = sqnr(outputs(model, data), outputs(candidate, data))
    model.train().stem.eval()
    state, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    result = measured(model, candidate, data)
    assert result.outputs[0].sqnr_db == approx(expected, abs=0.01)
    assert "training mode" in result.notes[0]
    assert (model.training, model.bn.training, model.stem.training) == (True, True, False)
    assert all(torch.equal(state[name], tensor) for name, tensor in model.state_dict().items())
    assert torch.equal(random_state, torch.get_rng_state())
    assert all(parameter.grad is None and parameter.requires_grad for parameter in model.parameters())
    assert not nn.modules.module._global_forward_hooks and not any(m._forward_hooks for m in model.modules())


def test_dropout_that_ignores_eval_gets_the_same_seed_in_every_pass():
    class Net(nn.Sequential):
        def forward(self, x):
            return super().forward(F.dropout(x, 0.5))

    model = Net(*flows.mlp())
    result = measured(model, flows.dynamic(model), DATA)
    assert result.outputs[0].sqnr_db > 25 and "dropout even in eval mode" in result.notes[0]


def test_live_observers_are_turned_off_and_restored():
    model, data = flows.ConvNet(), flows.images()
    candidate = flows.qat(model, data)
    state = copy.deepcopy(candidate.state_dict())
    result = measured(model, candidate, [5 * batch for batch in data])
    assert "observers were live" in result.notes[0]
    assert all(torch.equal(state[name], tensor) for name, tensor in candidate.state_dict().items())


def test_a_model_that_writes_to_its_input_does_not_spoil_the_batch():
    model = flows.ready(nn.Sequential(nn.Hardswish(inplace=True), nn.Linear(16, 4)))
    candidate, data = flows.dynamic(model), copy.deepcopy(DATA)
    result = measured(model, candidate, data)
    assert all(map(torch.equal, data, DATA))
    expected = sqnr(outputs(model, copy.deepcopy(data)), outputs(candidate, data))
    assert result.outputs[0].sqnr_db == approx(expected, abs=0.01)
