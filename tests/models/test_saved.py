import json
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file, save_model

from nsreport.errors import SpecError
from nsreport.models.loading import load_model
from tests import flows
from tests.models import saved_models as models

FACTORY = "tests.models.saved_models:"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:abc\nsize 100\n"
IDS = torch.tensor([[1, 5, 7], [2, 3, 9]])
needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "load"), reason="this torch has no TorchScript")


class WritesWhenLoaded:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def load(spec, **options):
    return load_model(str(spec), backend=torch.backends.quantized.engine, **options)


def assert_same(loaded, original):
    assert torch.equal(loaded(models.batch()), original(models.batch()))


def run_fresh(code, folder):
    result = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def save_export(model, path):
    with path.open("wb") as file:
        torch.export.save(torch.export.export(model, (models.batch(),)), file)


@pytest.mark.parametrize(
    ("saved", "factory"),
    [
        *[(name, name) for name in ("plain", "eager", "fx", "dynamic", "dynamic_lstm", "int8_weights")],
        ("int8_weights", "plain"),
        ("plain", "on_meta_device"),
    ],
)
def test_a_state_dict_restores_weights_and_scales(tmp_path, saved, factory):
    original = getattr(models, saved)()
    torch.save(original.state_dict(), tmp_path / "a+b.pt")
    assert_same(load(f"{FACTORY}{factory}+{tmp_path}/a+b.pt"), original)


def test_a_training_checkpoint_of_a_wrapped_model_is_unwrapped(tmp_path):
    original = models.dynamic()
    state = {f"module.{key}": value for key, value in original.state_dict().items()}
    torch.save({"epoch": 3, "state_dict": state}, tmp_path / "a.pt")
    assert_same(load(f"{FACTORY}dynamic+{tmp_path}/a.pt"), original)


def test_files_are_told_by_content_and_tied_weights_need_one_name(tmp_path):
    original = models.tied()
    save_model(original, tmp_path / "really-safetensors.pt")
    torch.save(original.state_dict(), tmp_path / "really-torch.safetensors")
    for name in ("really-safetensors.pt", "really-torch.safetensors"):
        assert_same(load(f"{FACTORY}tied+{tmp_path / name}"), original)


def test_the_old_file_format_needs_permission_only_where_torch_cannot_load_it_safely(tmp_path):
    original, spec = models.plain(), f"{FACTORY}plain+{tmp_path}/old.pt"
    torch.save(original.state_dict(), tmp_path / "old.pt", _use_new_zipfile_serialization=False)
    assert_same(load(spec, allow_pickle=True), original)
    try:
        torch.load(tmp_path / "old.pt", weights_only=True)
    except pickle.UnpicklingError:
        with pytest.raises(SpecError, match=r"old file format.*--allow-pickle"):
            load(spec)
    else:
        assert_same(load(spec), original)


@pytest.mark.parametrize(
    ("saved", "factory", "message"),
    [
        ("pt2e", "pt2e", "torch.export.save"),
        ("pt2e", "plain", "no place for"),
        ("eager_with_elu", "eager_with_elu", "`ELU`, leaves its scale out"),
        ("plain", "tied", "lacks `4.weight`"),
        ("plain", "dynamic", "lacks `3.scale`"),
        ("plain", "int8_weights", "only one of the two has quantized `3.weight`"),
    ],
)
def test_a_state_dict_that_would_lose_something_is_refused(tmp_path, saved, factory, message):
    torch.save(getattr(models, saved)().state_dict(), tmp_path / "a.pt")
    with pytest.raises(SpecError, match=message):
        load(f"{FACTORY}{factory}+{tmp_path}/a.pt")


def test_an_export_loads_under_any_name(tmp_path):
    original = models.plain()
    save_export(original, tmp_path / "a.pt")
    assert_same(load(tmp_path / "a.pt"), original)


@flows.needs_recent_export
def test_exports_load_in_a_process_that_has_imported_nothing(tmp_path):
    expected = {}
    for name in ("int8_weights", "pt2e"):
        original = getattr(models, name)()
        save_export(original, tmp_path / name)
        expected[name] = ((models.batch(),), original(models.batch()).detach())
    bert = models.bert()
    torch.export.save(torch.export.export(bert, (IDS,)), tmp_path / "bert.pt2")
    expected["bert.pt2"] = ((IDS,), bert(IDS).logits.detach())
    torch.save(expected, tmp_path / "expected")
    code = """if True:
        import torch
        from nsreport.models.loading import load_model
        for name, (args, expected) in torch.load("expected").items():
            output = load_model(name, backend="x86")(*args)
            print(torch.equal(getattr(output, "logits", output), expected))
    """
    assert run_fresh(code, tmp_path).split() == ["True"] * 3


@needs_torchscript
def test_torchscript_restores_a_quantized_model(tmp_path):
    original = models.eager()
    torch.jit.script(original).save(tmp_path / "a.bin")
    assert_same(load(tmp_path / "a.bin"), original)


@needs_torchscript
def test_a_traced_pt2e_model_finds_its_ops_in_a_new_process(tmp_path):
    torch.jit.trace(models.pt2e(), models.batch()).save(tmp_path / "a.pt")
    code = "from nsreport.models.loading import load_model; print(load_model('a.pt', backend='x86').code)"
    assert "quantized_decomposed" in run_fresh(code, tmp_path)


@needs_torchscript
def test_a_scripted_torchao_model_is_refused_since_it_reloads_wrong(tmp_path):
    torch.jit.script(models.int8_weights()).save(tmp_path / "a.pt")
    with pytest.raises(SpecError, match="torchao"):
        load(tmp_path / "a.pt")


def test_a_whole_pickled_model_needs_permission(tmp_path):
    original = models.dynamic()
    torch.save(original, tmp_path / "a.pt")
    with pytest.raises(SpecError, match=r"can run any code.*--allow-pickle"):
        load(tmp_path / "a.pt")
    assert_same(load(tmp_path / "a.pt", allow_pickle=True), original)


@pytest.mark.parametrize("name", ["eager", "fx"])
def test_a_pickled_static_convolution_gets_advice(tmp_path, name):
    torch.save(getattr(models, name)(), tmp_path / "a.pt")
    with pytest.raises(SpecError, match="Save its state dict"):
        load(tmp_path / "a.pt", allow_pickle=True)


def test_pickled_code_does_not_run_from_a_state_dict_or_an_export(tmp_path):
    payload = WritesWhenLoaded(tmp_path / "ran")
    torch.save({"weight": payload}, tmp_path / "a.pt")
    program = torch.export.export(models.plain(), (models.batch(),))
    program._example_inputs = ((payload,), {})
    torch.export.save(program, tmp_path / "a.pt2")
    for spec in (f"{FACTORY}plain+{tmp_path}/a.pt", tmp_path / "a.pt2"):
        with pytest.raises(SpecError, match="--allow-pickle"):
            load(spec)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("save", [torch.save, save_file])
def test_a_state_dict_alone_asks_for_its_factory(tmp_path, save):
    save(models.plain().state_dict(), tmp_path / "a")
    with pytest.raises(SpecError, match=r"state dict.*models\.py:build\+"):
        load(tmp_path / "a")


@pytest.mark.parametrize(
    "save",
    [
        save_export,
        save_model,
        lambda model, path: torch.save(model.state_dict(), path),
        lambda model, path: torch.save(model.state_dict(), path, _use_new_zipfile_serialization=False),
    ],
)
@pytest.mark.parametrize("part", [0.1, 0.99])
def test_a_cut_file_is_named_as_such(tmp_path, save, part):
    path = tmp_path / "a"
    save(models.plain(), path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * part)])
    with pytest.raises(SpecError, match="cut short"):
        load(path, allow_pickle=path.read_bytes().startswith(b"\x80\x02"))  # the old format may need it


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: path.write_bytes(LFS_POINTER), "git lfs pull"),
        (lambda path: path.touch(), "empty"),
        (lambda path: path.write_text("<html>Not found"), "not a saved PyTorch model"),
        (lambda path: path.mkdir(), "without config.json"),
        (lambda path: np.save(path, np.ones(2)), "--inputs"),
        (lambda path: torch.save(torch.ones(2), path), "--inputs"),
    ],
)
def test_a_file_that_is_no_model_says_what_it_is(tmp_path, write, message):
    write(tmp_path / "a.npy")
    with pytest.raises(SpecError, match=message):
        load(tmp_path / "a.npy")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_hugging_face_folder_keeps_its_head_and_dtype(tmp_path, dtype):
    original = models.bert().to(dtype)
    original.save_pretrained(tmp_path)
    for spec in (tmp_path, f"hf:{tmp_path}"):
        logits = load(spec)(IDS).logits
        assert logits.dtype == dtype
        assert torch.equal(logits, original(IDS).logits)


def test_a_hugging_face_folder_quantized_by_torchao_stays_quantized(tmp_path):
    pytest.importorskip("torchao")
    pytest.importorskip("transformers", minversion="4.50")  # which takes torchao's own configurations
    from torchao.quantization import Int8WeightOnlyConfig
    from transformers import TorchAoConfig

    float_model = models.bert()
    float_model.save_pretrained(tmp_path / "float")
    config = TorchAoConfig(Int8WeightOnlyConfig())
    original = type(float_model).from_pretrained(tmp_path / "float", quantization_config=config)
    original.save_pretrained(tmp_path / "int8")
    logits = load(tmp_path / "int8")(IDS).logits
    assert torch.equal(logits, original(IDS).logits)
    assert not torch.equal(logits, float_model(IDS).logits)


def drop_head(weights):
    save_file({key: t for key, t in load_file(weights).items() if "classifier" not in key}, weights)


def add_scale(weights):
    save_file(load_file(weights) | {"classifier.weight_scale": torch.ones(1)}, weights)


def name_unknown_method(weights):
    config = weights.with_name("config.json")
    method = {"quantization_config": {"quant_method": "homemade"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | method))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (drop_head, "at random"),
        (add_scale, "ignores `classifier.weight_scale`"),
        (name_unknown_method, "quantization_config|homemade"),
        (lambda weights: weights.write_bytes(LFS_POINTER), "Git LFS"),
        (lambda weights: weights.write_bytes(weights.read_bytes()[:-9]), "cut short"),
    ],
)
def test_a_hugging_face_folder_that_would_load_in_part_is_refused(tmp_path, damage, message):
    models.bert().save_pretrained(tmp_path)
    damage(tmp_path / "model.safetensors")
    with pytest.raises(SpecError, match=message):
        load(tmp_path)


def test_a_missing_extra_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(SpecError, match="pip install transformers"):
        load("hf:org/name")
