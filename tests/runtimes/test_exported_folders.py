"""Decoders and encoder-decoders with the inputs, the outputs and the file names that optimum gives them."""

import copy
import shutil

import numpy as np
import pytest
import torch
from pytest import approx
from torch import nn

import nsreport
from nsreport.config.options import Options
from nsreport.errors import SpecError
from nsreport.inputs.batch import Batch
from nsreport.inputs.parameters import read_parameters
from nsreport.models.loading import load_model
from nsreport.runtimes.opening import runner_for
from tests.oracle import layers, measured, outputs, sqnr
from tests.runtimes.exportable import built, noise
from tests.runtimes.onnx.onnx_files import onnx, quantization

pytestmark = pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
TOKENS = torch.randint(40, (3, 8), generator=torch.Generator().manual_seed(0))
BATCH = {"input_ids": TOKENS.flip(1)[:, :5], "decoder_input_ids": TOKENS}
PAST = ["past_key_values.0.decoder.key", "past_key_values.0.encoder.key"]
PRESENT = [name.replace("past_key_values", "present") for name in PAST]


class Translator(nn.Module):
    """Its cache holds keys alone, which are its values too."""

    def __init__(self):
        super().__init__()
        self.embed, self.places, self.encode = nn.Embedding(40, 32), nn.Embedding(16, 32), nn.Linear(32, 32)
        self.key, self.cross, self.head = nn.Linear(32, 32), nn.Linear(32, 32), nn.Linear(32, 40)

    def encoder(self, input_ids):
        return self.encode(self.embed(input_ids)).tanh()

    def step(self, tokens, past, crossed):
        seen = 0 if past is None else past.shape[2]
        places = torch.arange(seen, seen + tokens.shape[1])
        x = (self.embed(tokens) + self.places(places))[:, None]
        keys = self.key(x) if past is None else torch.cat([past, self.key(x)], 2)
        mask = (torch.arange(keys.shape[2]) > places[:, None]) * -1e9
        x = x + (x @ keys.transpose(2, 3) / 8 + mask).softmax(-1) @ keys
        x = x + (x @ crossed.transpose(2, 3) / 8).softmax(-1) @ crossed
        return self.head(x[:, 0]), keys

    def decoder(self, input_ids, encoder_hidden_states):
        crossed = self.cross(encoder_hidden_states)[:, None]
        return *self.step(input_ids, None, crossed), crossed

    def forward(self, input_ids, decoder_input_ids):
        return {"logits": self.decoder(decoder_input_ids, self.encoder(input_ids))[0]}


def export(model, method, path, inputs, names):
    part = copy.deepcopy(model)
    part.forward = getattr(part, method)
    axes = {name: {0: "batch", 2 if ".0." in name else 1: name} for name in inputs}
    settings = {"input_names": list(inputs), "output_names": names, "dynamic_axes": axes}
    torch.onnx.export(part, tuple(inputs.values()), path, dynamo=False, **settings)
    quantization.quantize_dynamic(path, path, op_types_to_quantize=["MatMul"], reduce_range=True)


def split_folder(model, folder):
    folder.mkdir()
    cache = dict(zip(PAST, (noise(3, 1, 4, 32), noise(3, 1, 5, 32)), strict=True))
    first = {"input_ids": TOKENS, "encoder_hidden_states": noise(3, 5, 32)}
    export(model, "encoder", folder / "encoder_model.onnx", {"input_ids": TOKENS}, ["last_hidden_state"])
    export(model, "decoder", folder / "decoder_model.onnx", first, ["logits", *PRESENT])
    later = {"input_ids": TOKENS[:, :2], **cache}
    export(model, "step", folder / "decoder_with_past_model.onnx", later, ["logits", PRESENT[0]])
    return folder


def merged(folder):
    """The two decoders become the branches of an `If`."""
    files = [folder / f"{name}_model.onnx" for name in ("decoder", "decoder_with_past")]
    first, later = map(onnx.load, files)
    helper, inputs = onnx.helper, {each.name: each for model in (first, later) for each in model.graph.input}
    blank = onnx.numpy_helper.from_array(np.zeros((0, 1, 1, 32), "f4"))
    later.graph.node.append(helper.make_node("Constant", [], [PRESENT[1]], value=blank))
    results = [helper.make_tensor_value_info(name, 1, None) for name in ("logits", *PRESENT)]
    branches = {
        name: helper.make_graph(model.graph.node, name, [], results, model.graph.initializer)
        for name, model in (("else_branch", first), ("then_branch", later))
    }
    switch = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    node = helper.make_node("If", [switch.name], [each.name for each in results], **branches)
    first.graph.CopyFrom(helper.make_graph([node], "merged", [*inputs.values(), switch], results))
    onnx.save(first, folder / "decoder_model_merged.onnx")
    for file in files:
        file.unlink()
    return folder


def in_openvino(folder):
    ov = pytest.importorskip("openvino")
    for file in list(folder.glob("*.onnx")):
        ov.save_model(
            ov.Core().read_model(file), folder / f"openvino_{file.stem}.xml", compress_to_fp16=False
        )
        file.unlink()
    return folder


FORMS = {"split": lambda folder: folder, "merged": merged, "openvino": in_openvino}


@pytest.mark.parametrize("form", ["split", "merged"])
def test_an_encoder_and_its_decoder_are_one_model_with_a_culprit(tmp_path, form):
    model = built(Translator)
    stale = copy.deepcopy(model)
    stale.cross.weight.data += 0.1 * noise(32, 32)
    healthy, faulty = (FORMS[form](split_folder(m, tmp_path / n)) for n, m in (("a", model), ("b", stale)))
    run = nsreport.compare(healthy, faulty, [BATCH], reference=model).runs[0]
    assert run.current.outputs[0].sqnr_db == approx(
        sqnr(*(outputs(m, [BATCH]) for m in (model, stale))), abs=0.5
    )
    assert {k.name for k in run.current.layers if k.quantized} >= {"encode", "key", "cross", "head"}
    assert run.change.culprits[0] == "cross"


@pytest.mark.parametrize("form", FORMS)
def test_decoding_through_the_cache_gives_the_logits_of_one_pass(tmp_path, form):
    model = built(Translator)
    exported = load_model(str(FORMS[form](split_folder(model, tmp_path / "m"))), backend="x86")
    runner = runner_for(exported, "candidate", Options(), read_parameters(model))
    feed = runner.decoder(Batch(kwargs=BATCH), 0)
    steps = [feed(TOKENS[:, :3]), *(feed(TOKENS[:, at : at + 1]) for at in range(3, 8))]
    assert runner.has_own_cache
    assert sqnr([model(**BATCH)["logits"][:, 2:]], [torch.stack(steps, 1)]) > 25


def test_a_folder_of_variants_asks_for_the_file_which_brings_its_encoder(tmp_path):
    model = built(Translator)
    folder = merged(split_folder(model, tmp_path / "m"))
    for file in list(folder.iterdir()):
        shutil.copy(file, file.with_stem(f"{file.stem}_int8"))
    with pytest.raises(SpecError, match=r"more than one model.*decoder_model_merged_int8\.onnx`\. A decoder"):
        load_model(str(folder), backend="x86")
    assert layers(measured(model, folder / "decoder_model_merged_int8.onnx", [BATCH]))["encode"].quantized


class Projections(nn.Module):
    def __init__(self, is_joined=False):
        super().__init__()
        self.is_joined = is_joined
        self.q, self.k, self.v, self.out = (nn.Linear(32, width) for width in (32, 16, 16, 32))

    def forward(self, x):
        parts = self.q, self.k, self.v
        q, k, v = self.qkv(x).split([32, 16, 16], -1) if self.is_joined else (each(x) for each in parts)
        return self.out(q * torch.cat([k.sigmoid(), v], -1))


def joined(model, path):
    model = copy.deepcopy(model)
    model.is_joined, model.qkv = True, nn.Linear(32, 64)
    for name in ("weight", "bias"):
        getattr(model.qkv, name).data = torch.cat([getattr(k, name) for k in (model.q, model.k, model.v)])
    torch.onnx.export(model, (noise(4, 6, 32),), path, dynamo=False)
    quantization.quantize_dynamic(path, path, per_channel=True, reduce_range=True)
    return path


def test_projections_that_one_node_joins_are_layers_of_their_own(tmp_path):
    model = built(Projections)
    stale = copy.deepcopy(model)
    stale.v.weight.data += 0.05 * noise(16, 32)
    files = joined(model, tmp_path / "a.onnx"), joined(stale, tmp_path / "b.onnx")
    run = nsreport.compare(*files, [noise(4, 6, 32)], reference=model).runs[0]
    found = layers(run.current)
    assert run.change.culprits == ["v"] and min(found[name].local_sqnr_db for name in "qk") > 30
    assert found["v"].weights[0].sqnr_db == approx(sqnr([model.v.weight], [stale.v.weight]), abs=0.1)
    # A byte for each weight, and a scale and a zero point for each row.
    assert [found[name].weight_bytes for name in "qkv"] == [rows * (32 + 5) for rows in (32, 16, 16)]


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.pooler = nn.Linear(16, 16), nn.Linear(16, 16)

    def forward(self, x):
        return {"states": (x := self.body(x))} | ({"pooled": self.pooler(x)} if self.pooler else {})


def test_a_dropped_output_is_listed_and_is_an_error_only_if_the_previous_model_had_it():
    model, batches = built(Pooled), [noise(16, 16)]
    whole = torch.ao.quantization.quantize_dynamic(model)
    (bare := copy.deepcopy(whole)).pooler = None
    report = nsreport.compare(bare, bare, batches, reference=model)
    assert report.verdict == "pass"
    assert [(each.name, each.why) for each in report.runs[0].current.skipped_outputs] == [
        ("pooled", "dropped")
    ]
    report = nsreport.compare(whole, bare, batches, reference=model)
    assert report.verdict == "error" and "`pooled`" in report.reasons[0].text
