import inspect

import pytest

import nsreport
from nsreport.config.options import Mark, Options, marked
from nsreport.errors import ConfigError


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("shard", "2/4", (2, 4)),
        ("shard", [1, 1], (1, 1)),
        ("max_memory", "2GB", 2_000_000_000),
        ("max_memory", "1.5 gb", 1_500_000_000),
        ("max_memory", "512MiB", 512 * 1024 * 1024),
        ("max_memory", "3000000", 3_000_000),
        ("backends", "x86", ("x86",)),
        ("backends", ["x86", "x86:avx2", "qnnpack"], ("x86", "x86:avx2", "qnnpack")),
        ("outputs", [0, "logits"], ("0", "logits")),
        ("min_sqnr", "20", 20.0),
        ("blame_batches", 0, 0),
        ("name", "resnet18-int8_v1.2", "resnet18-int8_v1.2"),
    ],
)
def test_a_value_is_read_as_users_write_it(key, given, expected):
    assert getattr(Options(**{key: given}), key) == expected


@pytest.mark.parametrize(
    ("key", "given", "advice"),
    [
        *[("shard", shard, "I/N") for shard in ("0/4", "5/4", "1", "1/0", "a/b", "-1/2", [1, 2, 3])],
        *[("max_memory", size, "2GB") for size in ("lots", 2, "2", "-1GB", "0GB", "2,5GB", True)],
        *[("name", name, "letters") for name in ("a-->b", "a--b", "a/b", "a b", ".x", "x" * 65, "é")],
        ("backends", "qnpack", "Did you mean `qnnpack`"),
        ("backends", "x86:avx512", ":avx2"),
        ("backends", "x86,qnnpack", "write a list"),
        ("backends", ["x86", "x86"], "twice"),
        ("min_sqnr", float("nan"), "finite"),
        ("min_sqnr", 201, "200"),
        ("min_sqnr", True, "number"),
        ("min_sqnr", "20 dB", "number"),
        ("max_drop", -1, "0"),
        ("batch_size", 0, "1"),
        ("batch_size", 1.5, "integer"),
        ("max_samples", 0, "1"),
        ("blame_batches", -1, "0"),
        ("timeout", 0, "0"),
        ("threads", 0, "1"),
        ("seed", 2**32, "4294967296"),
        ("labels", "first", "'last'"),
        ("base_ref", "--all", "branch"),
        ("out", "", "empty"),
        ("baseline", "a\nb.py:c", "control character"),
    ],
)
def test_a_wrong_value_names_its_option_and_what_is_expected(key, given, advice):
    with pytest.raises(ConfigError) as error:
        Options(**{key: given})
    assert f"`{key.replace('_', '-')}` cannot be" in str(error.value)
    assert advice in str(error.value)


def test_a_reference_and_a_base_ref_are_refused_together():
    with pytest.raises(ConfigError, match="drop `--reference`"):
        Options(reference="m.py:a", base_ref="main")


@pytest.mark.parametrize("key", ["min_metric", "max_metric_drop"])
def test_a_gate_on_a_metric_needs_the_metric(key):
    with pytest.raises(ConfigError, match="Give `--metric`"):
        Options(**{key: 0})


def test_options_survive_the_trip_to_a_worker_as_json():
    options = Options(shard="1/2", max_memory="1KB", backends="x86", min_sqnr=3)
    assert Options.model_validate_json(options.model_dump_json()) == options


def test_compare_has_a_keyword_with_the_same_default_for_each_option_that_is_marked_so():
    parameters = inspect.signature(nsreport.compare).parameters
    live = {"baseline", "candidate", "inputs", "reference", "shipped", "backend", "backend_config"}
    assert parameters.keys() - live == set(marked(Mark.COMPARE))
    defaults = {key: parameters[key].default for key in marked(Mark.COMPARE)}
    assert Options(**{key: value for key, value in defaults.items() if value is not None}) == Options()
