import os
import subprocess
import sys

import pytest

from tests.github import world


def merge(folder, **settings):
    """`merge` ends as `build` does, and needs no model."""
    stored = world.ROOT / "tests/fixtures/549f8ab/reports/whole.json"
    command = [sys.executable, "-m", "nsreport", "merge", stored, "--out", folder / "报告"]
    return subprocess.run(command, stderr=subprocess.PIPE, cwd=world.ROOT, **settings)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX pipe")
def test_a_reader_that_leaves_early_changes_neither_the_exit_code_nor_the_files(tmp_path):
    expected = merge(tmp_path / "read", stdout=subprocess.PIPE)
    reader, writer = os.pipe()
    os.close(reader)
    done = merge(tmp_path, stdout=writer)
    os.close(writer)
    assert expected.stdout
    assert (done.returncode, done.stderr) == (expected.returncode, b"")
    assert len(list((tmp_path / "报告").iterdir())) == 4
