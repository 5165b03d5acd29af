"""Measures the candidate under several seeds, each in a new worker, as `build --seed` would."""

from collections import defaultdict
from dataclasses import replace

from nsreport.config.options import Options
from nsreport.errors import ComparisonError, ConfigError
from nsreport.judging.figures.measurement import judge_measurement
from nsreport.progress import Progress
from nsreport.report.schema import Measurement
from nsreport.workers.jobs import MeasureHead
from nsreport.workers.prepare import run_prepare
from nsreport.workers.processes import open_workers


def measure_seeds(options: Options, count: int, progress: Progress) -> dict[str, dict[int, Measurement]]:
    """By backend and seed. The first worker reads the inputs for all."""
    truth = options.reference or options.baseline
    if not (truth and options.candidate and options.inputs):
        raise ConfigError("`noise` needs --baseline (the float model), --candidate and --inputs.")
    options = options.replace(baseline=truth, reference=None, shard=None, blame_batches=0)
    options = options.replace(generate=None, latency=False, recipes={})
    found: defaultdict[str, dict[int, Measurement]] = defaultdict(dict)
    with open_workers(options, progress) as workers:
        for number in range(count):
            seed = (options.seed + number) % 2**32
            seeded = replace(workers, options=options.replace(seed=seed))
            run_prepare(seeded)
            for backend in workers.backends:
                run = seeded.run(MeasureHead(None, explains=False), backend)
                if run.current is None:
                    raise ComparisonError(f"With seed {seed}, the models could not be measured. {run.error}")
                found[backend or run.backend][seed] = judge_measurement(run.current, options.seed)
        run_prepare(workers)  # leaves the files that `build` would
    return found
