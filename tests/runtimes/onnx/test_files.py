"""How a file is given and fed, and what is said when that fails."""

import sys

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

from nsreport import NsreportError
from nsreport.config.options import Options
from nsreport.inputs.batch import Batch
from nsreport.models.loading import as_model
from nsreport.runtimes.onnx import file as onnx_file
from nsreport.runtimes.opening import runner_for
from tests.oracle import measured, outputs, sqnr
from tests.runtimes.onnx import onnx_files as files
from tests.runtimes.onnx.onnx_files import onnx


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.dense = nn.Embedding(10, 8), nn.Linear(8, 8)

    def forward(self, ids, left, right, unread=None):
        return self.embed(ids) + self.dense(left - right)


BATCH = {"ids": torch.arange(6), "left": files.noise(6, 8), "right": files.noise(6, 8, seed=1)}


@pytest.fixture(scope="module")
def scorer(tmp_path_factory):
    model, given = files.built(Scorer), (BATCH["ids"].int(), BATCH["left"], BATCH["right"])
    return model, files.export(model, given, tmp_path_factory.mktemp("scorer") / "f.onnx", names=tuple(BATCH))


def renamed(file, order):
    proto = onnx.load(file)
    names = {name: f"input.{number}" for number, name in enumerate(BATCH)} if order is None else {}
    for node in proto.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    inputs = sorted(proto.graph.input, key=lambda each: (order or list(BATCH)).index(each.name))
    for each in inputs:
        each.name = names.get(each.name, each.name)
    proto.graph.ClearField("input")
    proto.graph.input.extend(inputs)
    return proto


@pytest.mark.parametrize("order", [["right", "ids", "left"], None])
@pytest.mark.parametrize("batch", [tuple(BATCH.values()), dict(reversed(BATCH.items()))])
def test_inputs_go_by_name_or_else_by_position_and_are_cast(scorer, order, batch):
    result = measured(scorer[0], renamed(scorer[1], order), [batch], labels="none")
    assert result.outputs[0].sqnr_db > 100 and not result.unmatched


def test_an_entry_that_the_file_does_not_read_is_noted(scorer):
    assert "`unread`" in measured(*scorer, [BATCH | {"unread": torch.ones(6)}]).notes[0]


def test_a_missing_input_is_named_and_no_other_entry_takes_its_place(scorer):
    batch = {"ids": BATCH["ids"], "left": BATCH["left"], "other": BATCH["right"]}
    with pytest.raises(NsreportError, match="needs the input `right`"):
        measured(lambda **entries: entries["left"], scorer[1], [batch])


def test_a_cast_that_would_change_the_values_is_refused(scorer):
    with pytest.raises(NsreportError, match="`ids` is int32, which cannot hold"):
        measured(lambda **entries: entries["left"], scorer[1], [BATCH | {"ids": BATCH["ids"] + 0.5}])


def test_a_fixed_batch_size_works_and_a_short_last_batch_is_explained(made, tmp_path):
    model, batches, _ = made("mlp")
    file = files.export(model, batches[0], tmp_path / "f.onnx", dynamic_axes=None)
    assert len(measured(model, file, batches).layers) == 5
    with pytest.raises(
        NsreportError, match=r"`x` has the fixed shape \[32, 64\], and batch 1 gives it \[5, 64\]"
    ):
        measured(model, file, [batches[0], batches[1][:5]])


@pytest.mark.parametrize("domain", ["", "org.example"])
def test_an_unknown_op_is_named(made, domain):
    model, batches, file = made("mlp")
    proto = onnx.load(file)
    proto.graph.node[1].op_type, proto.graph.node[1].domain = "Sparkle", domain
    if domain:
        proto.opset_import.add(domain=domain, version=1)
    with pytest.raises(NsreportError, match=r"has the op `(org\.example\.)?Sparkle`"):
        measured(model, proto, batches)


@pytest.mark.parametrize("kept", [1, 100, 9000, -4])
def test_a_cut_file_is_named(made, tmp_path, kept):
    model, batches, file = made("mlp")
    (tmp_path / "cut.onnx").write_bytes(file.read_bytes()[:kept])
    with pytest.raises(NsreportError, match=r"cut\.onnx` is cut short"):
        measured(model, tmp_path / "cut.onnx", batches)


@pytest.mark.parametrize("stays_on_disk", [False, True])
def test_external_data_is_read_and_hashed_and_its_loss_is_explained(
    made, tmp_path, monkeypatch, stays_on_disk
):
    model, batches, whole = made("mlp", "static")
    file, data = tmp_path / "m.onnx", tmp_path / "weights.bin"
    onnx.save(onnx.load(whole), file, save_as_external_data=True, location=data.name)
    if stays_on_disk:
        monkeypatch.setattr(onnx_file, "_MOST_INLINE_BYTES", 0)
    before, expected = measured(model, file, batches), measured(model, whole, batches)
    assert (before.layers, before.fingerprint) == (expected.layers, expected.fingerprint)
    data.write_bytes(b"\x01" * 8 + data.read_bytes()[8:])
    assert measured(model, file, batches).fingerprint.weights != before.fingerprint.weights
    data.write_bytes(data.read_bytes()[:-1])
    with pytest.raises(NsreportError, match=r"`weights\.bin`, which is cut short"):
        measured(model, file, batches)
    data.unlink()
    with pytest.raises(NsreportError, match=r"`weights\.bin`, which is missing"):
        measured(model, file, batches)


@pytest.mark.parametrize("stays_on_disk", [False, True])
@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_a_file_and_its_data_may_be_links(made, tmp_path, monkeypatch, stays_on_disk, link):
    """Each tensor has a file of its own, and they lie in several folders under other names."""
    model, batches, whole = made("mlp", "static")
    (snapshot := tmp_path / "snapshot").mkdir()
    onnx.save(
        onnx.load(whole), snapshot / "m.onnx", save_as_external_data=True, all_tensors_to_one_file=False
    )
    for number, path in enumerate(sorted(snapshot.iterdir())):
        (tmp_path / str(number)).mkdir()
        getattr(path, link)(path.rename(tmp_path / str(number) / "blob"))
    if stays_on_disk:
        monkeypatch.setattr(onnx_file, "_MOST_INLINE_BYTES", 0)
    found, expected = measured(model, snapshot / "m.onnx", batches), measured(model, whole, batches)
    assert (found.layers, found.fingerprint) == (expected.layers, expected.fingerprint)


def test_a_model_keeps_its_content_when_a_later_factory_writes_to_its_path(made, tmp_path):
    _, batches, file = made("mlp", "dynamic")
    (tmp_path / "m.onnx").write_bytes(file.read_bytes())
    first = as_model(tmp_path / "m.onnx", "It is", False)
    (tmp_path / "m.onnx").write_bytes(made("mlp")[2].read_bytes())
    result = runner_for(first, "candidate", Options()).run_plain(Batch((batches[0],)), 0)
    assert torch.equal(*result.values(), files.values(file, batches)[0])


def test_the_missing_extra_is_named(made, monkeypatch):
    model, batches, file = made("mlp")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(NsreportError, match="extra `onnx`"):
        measured(model, file, batches)


def test_the_batches_are_left_as_they_were(made):
    model, batches, file = made("vision", "static")
    kept = [batch.clone() for batch in batches]
    measured(model, file, batches)
    measured(made("vision")[2], file, batches)
    assert all(map(np.array_equal, batches, kept))


def test_a_file_whose_tensors_numpy_cannot_hold_is_judged_on_its_outputs(made):
    model, batches, file = made("mlp")
    proto, kinds = onnx.load(file), onnx.TensorProto
    relu = files.node_of(proto, "/act1/Relu")
    casts = ("rounded", "narrow", kinds.BFLOAT16), ("narrow", relu.output[0], kinds.FLOAT)
    proto.graph.node.extend(onnx.helper.make_node("Cast", [a], [b], to=kind) for a, b, kind in casts)
    relu.output[0] = "rounded"
    result = measured(model, proto, batches)
    assert result.outputs[0].sqnr_db == approx(
        sqnr(outputs(model, batches), files.values(proto, batches)), abs=0.01
    )
    assert result.layers or "cannot be tapped" in result.why_no_layers
