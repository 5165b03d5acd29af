import logging
import sys
import textwrap
from pathlib import Path

import pytest
import torch
from torch import nn

from nsreport.config.importing import SpecNotFound
from nsreport.errors import SpecError
from nsreport.models.loading import factory_takes, load_model, load_object

HEADER = "import copy, functools, sys, torch\nfrom torch import nn\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    before = set(sys.modules)
    yield
    for name in set(sys.modules) - before:
        if str(tmp_path) in repr(vars(sys.modules[name]).get("__spec__")):
            del sys.modules[name]


def write(name, code=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(HEADER + textwrap.dedent(code))


def load(spec, **options):
    return load_model(spec, backend="qnnpack", **options)


@pytest.mark.parametrize(
    "code",
    [
        "model = nn.ReLU()",
        "model = nn.ReLU",
        "model = torch.relu",
        "model = nn.ReLU().forward",
        "model = lambda: nn.ReLU()",
        "model = functools.partial(nn.Threshold, 0, 0)",
        "def model(x): return x.relu()",
        "def model(pretrained=True, **options): return nn.ReLU()",
        "def model(): return lambda x: x.relu()",
        "model = torch.export.export(nn.ReLU(), (torch.zeros(2),))",
    ],
)
def test_a_name_may_be_a_model_a_function_a_class_or_a_factory(code):
    write("zoo.py", code)
    assert load("zoo.py:model")(torch.tensor([-1.0, 2.0])).tolist() == [0, 2]


def test_a_factory_gets_the_engine_and_the_layers_it_asks_for():
    write(
        "zoo.py",
        """
        def both(backend, *, keep_float): return lambda: (backend, keep_float)
        def tuned(keep_float=("head",)): return lambda: keep_float
        def neither(**options): return lambda: options
        """,
    )
    assert load("zoo.py:both")() == ("qnnpack", [])
    assert load("zoo.py:both", keep_float=("a", "b:add"))() == ("qnnpack", ["a", "b:add"])
    assert load("zoo.py:tuned")() == ["head"]
    assert load("zoo.py:tuned", keep_float=["a"])() == ["head", "a"]
    assert load("zoo.py:neither", keep_float=["a"])() == {}
    specs = ["zoo.py:both", "zoo.py:neither", "zoo.py:both+a.pt", "a.pt2"]
    assert [factory_takes(spec, "keep_float") for spec in specs] == [True, False, False, False]


@pytest.mark.parametrize("name", ["zoo.py", "my models.v2.py", "json.py"])
def test_a_file_imports_its_siblings_and_runs_once(name):
    write("deep/tally.py", "runs = []")
    write(
        f"deep/{name}", "import tally\ntally.runs.append(1)\nruns = tally.runs\nassert __name__ != '__main__'"
    )
    load_object(f"deep/{name}:runs")
    assert load_object(f"{Path.cwd()}/deep/../deep/{name}:runs") == [1]
    assert hasattr(sys.modules["json"], "dumps")


def test_a_file_that_another_spec_imports_runs_once():
    write("zoo.py", "token = object()")
    write("feed.py", "from zoo import token")
    assert load_object("zoo.py:token") is load_object("feed.py:token") is load_object("zoo:token")


def test_two_files_of_one_name_stay_apart():
    write("old/zoo.py", "version = 1")
    write("new/zoo.py", "version = 2")
    assert [load_object(f"{folder}/zoo.py:version") for folder in ("old", "new", "old")] == [1, 2, 1]


@pytest.mark.parametrize("spec", ["shop.zoo:Shelf.width", "shop/zoo.py:Shelf.width"])
def test_a_package_in_the_working_directory_is_found(spec):
    write("shop/__init__.py")
    write("shop/sizes.py", "WIDTH = 7")
    write("shop/zoo.py", "from .sizes import WIDTH\nclass Shelf: width = WIDTH")
    assert load_object(spec) == 7


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ("zoo.py:flaot_model", "Did you mean `float_model`"),
        ("zo.py:float_model", "Did you mean `zoo.py`"),
        ("zooo:float_model", "Did you mean `zoo`"),
        ("json.decodr:x", "Did you mean `decoder`"),
        ("absent.pt2", "does not exist"),
        ("zoo.py:float_model+absent.pt", "`absent.pt` does not exist"),
        ("zoo.py:", "A spec is"),
        ("resnet18", "A spec is"),
    ],
)
def test_a_spec_that_names_nothing_is_not_found(spec, advice):
    write("zoo.py", "float_model = nn.ReLU()")
    with pytest.raises(SpecNotFound, match=advice):
        load(spec)


@pytest.mark.parametrize("spec", ["zoo.py:model", "zoo:model"])
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import absent_package", "absent_package"),
        ("from torch import absent_name", "absent_name"),
        ("def model(): open('absent.bin')", "absent.bin"),
        ("def model(:", "SyntaxError"),
        ("sys.exit(0)", "SystemExit"),
        ("def model(): pass", "Return the model"),
        ("def model(): return nn.ReLU(), 1", "`tuple`"),
        ("def model(): return nn.ReLU", "instance"),
        ("model = nn.Linear(1, 1).state_dict()", "state dict"),
        ("model = nn.Linear", "`in_features`"),
        ("def model(size, backend): pass", "`size`"),
    ],
)
def test_a_broken_spec_is_an_error_but_not_a_missing_spec(spec, code, message):
    write("zoo.py", code)
    with pytest.raises(SpecError, match=message) as error:
        load(spec)
    assert not isinstance(error.value, SpecNotFound)


def test_a_factory_that_raises_shows_the_users_frames_only():
    write("zoo.py", "def inner(): return nn.Linear(2, 2)(torch.ones(3))\ndef model(): return inner()")
    with pytest.raises(SpecError) as error:
        load("zoo.py:model")
    frames = [line.strip() for line in str(error.value).splitlines() if ".py:" in line and " in " in line]
    assert frames == ["zoo.py:4 in model", "zoo.py:3 in inner"]


@pytest.mark.parametrize(
    "change",
    [
        "shared.half()",
        "torch.ao.quantization.quantize_dynamic(shared, inplace=True)",
        "shared.load_state_dict(shared.state_dict()) and shared",
    ],
)
def test_a_factory_that_alters_the_other_model_is_refused(change):
    write(
        "zoo.py",
        f"""
        shared = nn.Sequential(nn.Linear(2, 2))
        def copied(): return copy.deepcopy(shared).half()
        def same(): return shared
        def altered(): return {change}
        """,
    )
    baseline = load("zoo.py:shared")
    assert isinstance(load("zoo.py:copied"), nn.Sequential)
    assert load("zoo.py:same") is baseline
    with pytest.raises(SpecError, match="in place"):
        load("zoo.py:altered")


def test_transformers_warnings_show_only_if_the_model_cannot_be_loaded(tmp_path, caplog, monkeypatch):
    transformers = pytest.importorskip("transformers")
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    model = transformers.Wav2Vec2ForCTC(transformers.Wav2Vec2Config(**sizes, conv_dim=[8] * 7))
    del model.wav2vec2.masked_spec_embed  # as in the published checkpoints
    model.save_pretrained(tmp_path)
    load_model(str(tmp_path), backend="x86")
    assert "masked_spec_embed" not in caplog.text
    model.config.vocab_size += 1
    model.config.save_pretrained(tmp_path)
    with pytest.raises(SpecError) as refusal:
        load_model(str(tmp_path), backend="x86")
    assert "lm_head" in caplog.text + str(refusal.value.__cause__)
