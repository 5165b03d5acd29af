import re
from pathlib import Path

import pytest

from nsreport.config.file import find_config, load_options
from nsreport.config.options import Options
from nsreport.errors import ConfigError

CLEAN = '# Modèle\nbaseline = "modèles.py:float"\nmin-sqnr = 20\nbackend = "x86"\n'
EXPECTED = Options(baseline="modèles.py:float", min_sqnr=20, backends=("x86",))


def load(folder, text, name="nsreport.toml", **flags):
    (folder / name).write_text(text, "utf-8")
    return load_options(None, flags, folder)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
def test_any_editor_gives_the_same_options(tmp_path, encoding, line_end):
    (tmp_path / "nsreport.toml").write_bytes(CLEAN.replace("\n", line_end).encode(encoding))
    assert load_options(None, {}, tmp_path) == EXPECTED


def test_pyproject_is_read_unless_there_is_an_nsreport_toml(tmp_path):
    assert load(tmp_path, "[project]\nname = 'a'\n[tool.nsreport]\n" + CLEAN, "pyproject.toml") == EXPECTED
    assert load(tmp_path, "seed = 3") == Options(seed=3)


@pytest.mark.parametrize("text", ["[project]\ndependencies = ['nsreport']", "not toml"])
def test_a_pyproject_without_our_table_is_no_configuration(tmp_path, text):
    assert load(tmp_path, text, "pyproject.toml") == Options()
    assert find_config(tmp_path) is None


def test_flags_win_and_absent_flags_do_not(tmp_path):
    text = "min_sqnr = 20\nlogits = true\nseed = 5\nbackends = ['x86', 'onednn']\nskip = 'head'"
    options = load(tmp_path, text, min_sqnr=0, logits=False, seed=None, backend=("qnnpack",), skip=())
    assert options == Options(min_sqnr=0, logits=False, seed=5, backends=("qnnpack",), skip=("head",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min-snqr = 3", "Unknown key `min-snqr` in `nsreport.toml`. Did you mean `min-sqnr`?"),
        ("Baseline = 'a'", "Did you mean `baseline`?"),
        ("[nsreport]\nseed = 1", "at the top of nsreport.toml"),
        ("min-sqnr = 3\n[tool.nsreport]\nseed = 1", "`min-sqnr` in"),
        ("min-sqnr = 3\nmin_sqnr = 4", "set twice"),
        ("backend = 'x86'\nbackends = ['x86']", "set twice"),
        ("max-drop = -1", "read from `nsreport.toml`"),
        ("seed = 1\nbaseline = models.py:a", "line 2"),
        ('baseline = "src\\quant.py:a"', "write / for \\"),
        ('baseline = "src\\net.py:a"', "write / for \\"),
        ("seed =\xa01", "no-break space"),
        ("#" * 1_000_001, "limit of 1 MB"),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_in_the_file_says_what_to_do(tmp_path, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load(tmp_path, text)


def test_a_missing_file_is_an_error_when_it_was_asked_for(tmp_path):
    with pytest.raises(ConfigError, match=r"gate\.toml` cannot be read"):
        load_options(Path("gate.toml"), {}, tmp_path)


@pytest.mark.parametrize("is_absolute", [False, True])
@pytest.mark.parametrize(
    ("key", "written", "expected"),
    [
        ("baseline", "models.py:a", "ci/models.py:a"),
        ("baseline", "..\\src\\models.py:a", "src/models.py:a"),
        ("baseline", "models.py:a+w/a.pt", "ci/models.py:a+ci/w/a.pt"),
        ("baseline", "installed.models:a+a.pt", "installed.models:a+ci/a.pt"),
        ("baseline", "local.models:a", "ci/local/models.py:a"),
        ("baseline", "hf:org/name", "hf:org/name"),
        ("baseline", "/data/a.pt2", "/data/a.pt2"),
        ("inputs", "x.npy", "ci/x.npy"),
        ("metric", "models.py:f1", "ci/models.py:f1"),
        ("tokenizer", "org/name", "org/name"),
        ("tokenizer", "local", "ci/local"),
        ("out", "reports", "ci/reports"),
        ("notes", "notes.md", "ci/notes.md"),
    ],
)
def test_paths_are_relative_to_the_file_and_stay_relative(tmp_path, key, written, expected, is_absolute):
    (tmp_path / "ci/local").mkdir(parents=True)
    (tmp_path / "ci/local/models.py").touch()
    (tmp_path / "ci/gate.toml").write_text(f"{key} = '{written}'")
    config = tmp_path / "ci/gate.toml" if is_absolute else Path("ci/gate.toml")
    options = load_options(config, {"candidate": "mine.py:b"}, tmp_path)
    assert (options.model_dump()[key], options.candidate) == (expected, "mine.py:b")
