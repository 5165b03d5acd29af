"""CPU time on one thread: python -m benchmarks.speed [resnet] [distilbert] [pt2e] [suite] [outputs] [depth]

The floor is one plain pass of each model. It runs between nsreport's batches, so a slow minute costs both.
"""

import copy
import logging
import statistics
import sys
import tempfile
import time
import warnings
from functools import partial

import torch
from torch import nn

import nsreport
from benchmarks.subjects import call, int8_resnet, photos, sentences, text, vision
from nsreport.api import read_batches
from nsreport.config.options import Options
from nsreport.judging.verdict import judge
from nsreport.measuring.comparison import Models, measure_models
from nsreport.measuring.loop import Loop
from nsreport.report.schema import MeasuredRun, Report


def seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


@torch.no_grad()
def floor(models, batch):
    for model in models:
        call(model, batch)


def beside(rival, models, batches, **settings):
    """Does what `nsreport.compare` does, and calls `rival` before each batch.

    Gives nsreport's seconds, the rival's, and the median ratio on the batches that were not sampled.
    """
    options, theirs, ours, started = Options(logits=True, **settings), [], [], []

    def progress(stage, done, total):
        if stage == "Measuring":
            ours.extend(time.process_time() - start for start in started[-1:])
            if done < total:
                theirs.append(seconds(partial(rival, batches[done])))
                started.append(time.process_time())

    # Kernels are prepared on their first call, and autograd imports much on its own.
    floor(models, batches[0])
    tiny = nn.Sequential(nn.Linear(4, 4))
    nsreport.compare(tiny, torch.ao.quantization.quantize_dynamic(tiny), [torch.randn(2, 4)])

    start = time.process_time()
    with read_batches(batches, options, models[0]) as (read, _):
        (measured,) = measure_models(Models(*models), Loop(read, options, "x86", progress))
    judge(Report(verdict="error", runs=[]), [MeasuredRun(backend="x86", current=measured)], options)
    whole = time.process_time() - start - sum(theirs)
    further = [ours[i] / theirs[i] for i in range(len(batches)) if i not in measured.sampling.batches]
    return whole, sum(theirs), statistics.median(further)


def against_floor(title, models, batches, **settings):
    whole, least, further = beside(partial(floor, models), models, batches, **settings)
    print(
        f"{title}: the floor is {least:.1f} s; everything takes {whole / least:.2f} times as long, "
        f"and each further batch {further:.2f} times",
        flush=True,
    )


def numeric_suite(reference, candidate, batches):
    """Weights, cumulative and local SQNR, as PyTorch's own tools give them."""
    from torch.ao.ns import _numeric_suite_fx as suite
    from torch.ao.ns.fx.utils import compute_sqnr
    from torch.ao.quantization.quantize_fx import fuse_fx

    def fresh():
        return "float", fuse_fx(copy.deepcopy(reference)), "int8", copy.deepcopy(candidate)

    def finish(results):
        suite.extend_logger_results_with_comparison(results, "float", "int8", compute_sqnr, "sqnr")

    with torch.no_grad():
        finish(suite.extract_weights(*fresh()))
        logged = suite.add_loggers(*fresh(), suite.OutputLogger)
        for batch in batches:
            for model in logged:
                model(batch)
        finish(suite.extract_logger_info(*logged, suite.OutputLogger, "int8"))
        del logged, model
        shadowed = suite.add_shadow_loggers(*fresh(), suite.OutputLogger)
        for batch in batches:
            shadowed(batch)
        finish(suite.extract_shadow_logger_info(shadowed, suite.OutputLogger, "int8"))


def resnet():
    models = vision.float_model(), int8_resnet()
    against_floor("ResNet-18, FX static, 256 photos", models, photos(0, 256, 8))


def distilbert():
    models = text.float_model(), text.int8_model()
    against_floor(
        "DistilBERT, dynamic, 128 sentences, no blame", models, sentences(0, 128, 8), blame_batches=0
    )


def suite():
    """It keeps every activation, so it gets fewer photos."""
    models, batches = (vision.float_model(), int8_resnet()), photos(0, 64, 8)
    floor(models, batches[0])
    before = sum(seconds(partial(floor, models, batch)) for batch in batches[:4])
    whole = seconds(lambda: numeric_suite(*models, batches))
    after = sum(seconds(partial(floor, models, batch)) for batch in batches[4:])
    print(f"ResNet-18, 64 photos: the Numeric Suite takes {whole / (before + after):.2f} times the floor")


def pt2e():
    from torchao.quantization import pt2e as ao
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    batches = photos(0, 256, 8)
    exported = torch.export.export(vision.float_model(), (batches[0],))
    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    prepared = prepare_pt2e(exported.module(), quantizer)
    prepared(batches[0])
    models = exported.module(), convert_pt2e(prepared)

    start = time.process_time()
    logged = [ao.prepare_for_propagation_comparison(model) for model in models]
    preparing = time.process_time() - start

    def debugger(batch):
        """A batch at a time, as it would otherwise hold every activation of all the photos."""
        floor(logged, batch)
        compared = ao.compare_results(*map(ao.extract_results_from_loggers, logged))
        assert [result.sqnr for node in compared.values() for result in node.results]
        for logger in (each for model in logged for each in model.modules()):
            getattr(logger, "stats", []).clear()

    ours, theirs, _ = beside(debugger, models, batches, blame_batches=0)
    print(
        f"ResNet-18, PT2E, 256 photos, no blame: {ours:.1f} s; "
        f"torchao's debugger, with cumulative SQNR only: {theirs + preparing:.1f} s",
        flush=True,
    )


def scaling(noun, build, few, many):
    """The time of a whole report, with its four files."""

    def run(count):
        torch.manual_seed(0)
        model = build(count).eval()
        candidate, batches = torch.ao.quantization.quantize_dynamic(model), [torch.randn(4, 8)]
        with tempfile.TemporaryDirectory() as folder:
            return seconds(lambda: nsreport.compare(model, candidate, batches).save(folder))

    run(2)
    before, long, after = run(few), run(many), run(few)
    short = (before + after) / 2
    print(f"{few:,} {noun}: {short:.2f} s; {many:,}: {long:.2f} s, {long / short:.1f} times", flush=True)


class ManyOutputs(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.heads = nn.ModuleList(nn.Linear(8, 4) for _ in range(count))

    def forward(self, x):
        return {f"head{number}": head(x) for number, head in enumerate(self.heads)}


def outputs():
    scaling("outputs", ManyOutputs, 200, 2000)


def depth():
    def chain(count):
        return nn.Sequential(*(nn.Linear(8, 8) if n % 2 else nn.Tanh() for n in range(count)))

    scaling("layers", chain, 500, 5000)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    torch.backends.quantized.engine = "x86"
    for benchmark in (resnet, distilbert, pt2e, suite, outputs, depth):
        if benchmark.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            benchmark()
