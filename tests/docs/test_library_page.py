import re

import pytest

import nsreport
from tests.docs.manual import blocks, text_of

PAGE = "docs/library.md"


def test_the_examples_run_one_after_another(tmp_path, monkeypatch, capsys):
    pytest.importorskip("torchao.quantization")
    capsys.readouterr()  # some releases print as they are imported
    monkeypatch.chdir(tmp_path)
    exec("".join(blocks(PAGE, "python")), {})
    verdict, *layers, comparisons = capsys.readouterr().out.splitlines()
    assert verdict == "pass" and len(layers) >= 2 and re.search(r"\d", comparisons)
    assert (tmp_path / "nsreport-out/report.html").exists()


def test_every_public_name_is_listed():
    assert [name for name in nsreport.__all__ if f"`{name}`" not in text_of(PAGE)] == []
