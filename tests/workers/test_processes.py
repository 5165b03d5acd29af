import os
import signal
import time
from pathlib import Path

import pytest

from nsreport.config.options import Options
from nsreport.workers.processes import open_workers
from nsreport.workers.worker import WorkerError
from tests.projects import FILES, MODELS, SPECS, Project
from tests.workers.sample_jobs import Describe, Die

HANGING = f"""{MODELS}
import os, subprocess, sys, time

def int8_model():
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
    print("started", os.getpid(), child.pid)
    time.sleep(120)
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project.create(tmp_path, {"models.py": HANGING})
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    monkeypatch.setattr("tempfile.tempdir", str(project.temporary))
    return project


def test_worker_gets_its_settings_and_nothing_it_prints_or_leaves_reaches_the_result(project, capfd):
    names = ["FBGEMM_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA", "ATEN_CPU_CAPABILITY"]
    steps = []
    with open_workers(Options(threads=3), lambda *step: steps.append(step)) as workers:
        found = workers.run(Describe(names), "qnnpack:avx2")

    assert found == {
        "torch came first": False,
        "stdin": "",
        "engine": "qnnpack",
        "threads": 3,
        "variables": ["AVX2", "AVX2", "avx2"],
        "spill": "<temporary file>",
        "object": "<object object at 0x...>",
    }
    assert steps[-1] == ("Counting (qnnpack:avx2)", 1, 2)
    assert project.leftovers() == []
    out, err = capfd.readouterr()
    assert out == ""
    assert all(text in err for text in ("printed", "written", "the user's own warning"))
    assert "deprecated" not in err


def test_killed_worker_is_named_with_its_signal_and_stage(project):
    expected = r'worker \(qnnpack\) was killed by SIGKILL at the stage "Dying".*memory'
    with open_workers(Options()) as workers, pytest.raises(WorkerError, match=expected):
        workers.run(Die(signal.SIGKILL), "qnnpack")


def test_timeout_gives_an_error_report(project):
    code, _ = project.run("build", *SPECS, "--backend", "qnnpack", "--timeout", "0.2")
    assert code == 2
    assert "(qnnpack) was stopped after the 0.2 s of `--timeout`" in project.report()["runs"][0]["error"]
    assert project.leftovers() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_signal_ends_the_worker_and_its_children_and_leaves_no_passing_report(project, number):
    project.write({"nsreport-out/report.json": '{"verdict": "pass"}'})
    # A background job ignores SIGINT, and its children would inherit that.
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    process = project.start("build", *SPECS)
    signal.signal(signal.SIGINT, earlier)
    started = next(line for line in process.stdout if line.startswith("started"))

    process.send_signal(number)
    printed = process.communicate()[0]

    assert all(map(has_ended, started.split()[1:]))
    assert project.leftovers() == []
    if number == signal.SIGKILL:
        assert project.files() == {}
    else:
        assert (process.returncode, printed) == (128 + number, "Interrupted.\n")
        assert (sorted(project.files()), project.report()["verdict"]) == (FILES, "error")


def has_ended(pid):
    for _ in range(600):
        try:
            os.kill(int(pid), 0)
            # In a container nobody may collect an orphan.
            if Path("/proc").exists() and ") Z " in Path(f"/proc/{pid}/stat").read_text():
                return True
        except OSError:
            return True
        time.sleep(0.05)
    return False
