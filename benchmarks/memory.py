"""Peak memory of `nsreport build`'s worker: python -m benchmarks.memory [samples] [billion]"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# A process of its own reads the figures, since they cover all the children that it ever had.
USAGE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
    "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "print(used.ru_maxrss * 1024, round(used.ru_utime + used.ru_stime))"
)


def build(specs, *flags, **variables):
    """The peak bytes of memory, the CPU seconds, the peak bytes in the temporary folder, and the report."""
    roles = [
        f"--{role}={spec}" for role, spec in zip(("baseline", "candidate", "inputs"), specs, strict=True)
    ]
    with tempfile.TemporaryDirectory() as out, tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "nsreport", "build", *roles, *flags, "--threads=1", f"--out={out}"]
        environment, disk = os.environ | variables | {"TMPDIR": scratch}, 0
        with subprocess.Popen(
            [sys.executable, "-c", USAGE, *command], env=environment, stdout=subprocess.PIPE
        ) as run:
            while run.poll() is None:
                disk = max(disk, bytes_below(scratch))
                time.sleep(1)
            printed = run.stdout.read()
        report = json.loads(Path(out, "report.json").read_text())
    if run.returncode:
        sys.exit(report["error"] or report["runs"][0]["error"])
    peak, seconds = map(int, printed.split())
    return peak, seconds, disk, report


def bytes_below(folder):
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total


def photo_batches():
    from benchmarks.subjects import vision

    return (vision.pictures(start, 8) for start in range(0, int(os.environ["COUNT"]), 8))


def samples():
    specs = (
        "examples.vision.models:float_model",
        "examples.vision.models:int8_model",
        "benchmarks.memory:photo_batches",
    )
    for count in (32, 2560):
        peak, *_ = build(specs, "--logits", "--blame-batches=0", COUNT=str(count))
        print(f"ResNet-18, {count} photos: {peak / 1e6:.0f} MB", flush=True)


def billion():
    """SAMPLES says how many texts; they go through the model one at a time."""
    specs = [f"benchmarks.llama:{name}" for name in ("reference", "candidate", "texts")]
    floors = ("--min-agreement=0", "--min-sqnr=-100")  # random weights have no answers worth keeping
    peak, seconds, disk, report = build(specs, "--tokenizer=benchmarks.llama:tokenize", *floors)
    current = report["runs"][0]["current"]
    print(
        f"{current['coverage']['weights'] / 1e9:.2f} billion weights, bfloat16 against int4, "
        f"{current['samples']} x 512 tokens in {current['batches']} batches: {peak / 1e9:.2f} GB of memory, "
        f"{disk / 1e9:.2f} GB of disk, {seconds} s. The blame: {current['blame']}",
        flush=True,
    )


if __name__ == "__main__":
    for benchmark in (samples, billion):
        if benchmark.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            benchmark()
