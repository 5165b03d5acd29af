"""Times the examples: python -m benchmarks.examples [--times=10] [vision] [text] ...

Each runs through the command, as a first run and as a pull request that changes nothing, and through the
library. Beside them stands one plain call of each model on each batch. All are CPU seconds on one thread.
"""

import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.pull_request import commit_all, cpu_seconds

EXAMPLES = Path(__file__).parents[1] / "examples"
# The recipes, the repair, the generated text and the latency are work that a plain call does not do.
EXTRAS = ("[recipes]", "suggest", "generate", "latency")
REPEATED = """from nsreport.models.loading import load_object


def batches():
    return list(load_object({spec!r})()) * {times}
"""


def copy_example(name, root, times):
    """With its inputs so many times over."""
    import tomllib

    shutil.copytree(EXAMPLES, root, ignore=shutil.ignore_patterns("__pycache__", "nsreport-out"))
    folder = root / name
    lines = (folder / "nsreport.toml").read_text().partition(EXTRAS[0])[0].splitlines(keepends=True)
    text = "".join(line for line in lines if not line.startswith(EXTRAS))
    spec = tomllib.loads(text)["inputs"]
    if (inputs := folder / spec).is_file():
        inputs.write_text(inputs.read_text() * times)
    elif inputs.is_dir():
        (inputs / "metadata.csv").unlink(missing_ok=True)
        for file in list(inputs.iterdir()):
            for number in range(1, times):
                shutil.copy(file, file.with_stem(f"{file.stem}-{number}"))
    else:
        (folder / "repeated.py").write_text(REPEATED.format(spec=spec, times=times))
        text = text.replace(f'inputs = "{spec}"', 'inputs = "repeated.py:batches"')
    (folder / "nsreport.toml").write_text(text)
    commit_all(root)
    return folder


def in_this_process():
    """Prints the seconds of the plain calls and of `compare`, without the building of the models."""
    from nsreport import compare
    from nsreport.config.file import load_options
    from nsreport.inputs.batches import load_batches
    from nsreport.inputs.parameters import read_parameters
    from nsreport.models.loading import load_model, load_object
    from nsreport.runtimes.opening import runner_for
    from nsreport.runtimes.runtime import Exported
    from nsreport.runtimes.torch.engine import current_engine

    options = load_options(None, {})
    specs = options.baseline, options.candidate, options.shipped
    reference, candidate, shipped = (spec and load_model(spec, backend=current_engine()) for spec in specs)
    batches, plain = list(load_batches(options, reference)), 0
    for model, role in ((reference, "reference"), (shipped or candidate, "candidate")):
        with runner_for(model, role, options, read_parameters(reference)) as runner:
            start = time.process_time()
            for index, batch in enumerate(batches):
                model.generate(**batch.kwargs) if batch.decoding else runner.run_plain(batch, index)
            plain += time.process_time() - start
    inputs = load_object(options.inputs)() if ":" in options.inputs else options.inputs
    keywords = {key: getattr(options, key) for key in ("logits", "tokenizer", "preprocessor", "batch_size")}
    candidate, shipped = (
        each.source if isinstance(each, Exported) else each for each in (candidate, shipped)
    )
    start = time.process_time()
    compare(reference, candidate, inputs, shipped=shipped, **keywords)
    Path("seconds").write_text(f"{plain} {time.process_time() - start} {sum(k.size for k in batches)}")


def measure(name, times):
    with tempfile.TemporaryDirectory() as scratch:
        folder, build = copy_example(name, Path(scratch, "examples"), times), ("-m", "nsreport", "build")
        first, again = (cpu_seconds(folder, sys.executable, *build, *k) for k in ((), ["--base-ref=HEAD"]))
        cpu_seconds(folder, sys.executable, "-c", "from benchmarks.examples import *; in_this_process()")
        plain, library, samples = map(float, (folder / "seconds").read_text().split())
    print(f"| {name} | {samples:.0f} | {plain:.1f} | {library:.1f} | {first:.1f} | {again:.1f} |", flush=True)


if __name__ == "__main__":
    os.environ["CI"] = "true"  # or OpenVINO's and NNCF's own imports send telemetry
    flags = [word for word in sys.argv[1:] if word.startswith("--times=")]
    print("| Example | Samples | Plain calls | `compare` | `build` | `build --base-ref` |")
    for chosen in sys.argv[1 + len(flags) :] or sorted(k.parent.name for k in EXAMPLES.glob("*/*.toml")):
        measure(chosen, int(flags[0].partition("=")[2]) if flags else 1)
