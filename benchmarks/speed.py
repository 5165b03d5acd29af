"""Time against the floor, which is one plain pass of each model: python -m benchmarks.speed [NAME ...]"""

import copy
import logging
import statistics
import sys
import tempfile
import time
import warnings

import torch
from torch import nn

import nsreport
from benchmarks.subjects import call, int8_resnet, photos, sentences, text, vision

ROUNDS = 3


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def against_floor(title, models, batches, contenders, rounds=ROUNDS):
    """Each round times the floor and then every contender, so that a slow minute costs both."""

    def floor(some=batches):
        with torch.no_grad():
            for model in models:
                for batch in some:
                    call(model, batch)

    floor(batches[:1])
    times = [[seconds(work) for work in (floor, *contenders.values())] for _ in range(rounds)]
    print(f"{title}: the floor is {statistics.median(row[0] for row in times):.1f} s")
    for column, name in enumerate(contenders, start=1):
        ratios = sorted(row[column] / row[0] for row in times)
        print(
            f"  {name}: {statistics.median(ratios):.2f} times ({ratios[0]:.2f} to {ratios[-1]:.2f})",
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
    models, batches = (vision.float_model(), int8_resnet()), photos(0, 256, 8)
    contenders = {
        "nsreport without blame": lambda: nsreport.compare(*models, batches, logits=True, blame_batches=0),
        "nsreport with blame": lambda: nsreport.compare(*models, batches, logits=True),
        "Numeric Suite": lambda: numeric_suite(*models, batches),
    }
    against_floor("ResNet-18, FX static, 256 photos", models, batches, contenders)


def distilbert():
    models, batches = (text.float_model(), text.int8_model()), sentences(0, 256, 8)
    contenders = {"nsreport without blame": lambda: nsreport.compare(*models, batches, blame_batches=0)}
    against_floor("DistilBERT, dynamic, 256 sentences", models, batches, contenders)


def pt2e():
    from torchao.quantization import pt2e as ao
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    batches = photos(0, 64, 8)
    exported = torch.export.export(vision.float_model(), (batches[0],))
    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    prepared = prepare_pt2e(exported.module(), quantizer)
    prepared(batches[0])
    models = exported.module(), convert_pt2e(prepared)

    def debugger():
        logged = [ao.prepare_for_propagation_comparison(model) for model in models]
        with torch.no_grad():
            for batch in batches:
                for model in logged:
                    model(batch)
        compared = ao.compare_results(*map(ao.extract_results_from_loggers, logged))
        assert [result.sqnr for node in compared.values() for result in node.results]

    contenders = {
        "nsreport without blame": lambda: nsreport.compare(*models, batches, logits=True, blame_batches=0),
        "torchao's debugger, cumulative SQNR only": debugger,
    }
    against_floor("ResNet-18, PT2E, 64 photos", models, batches, contenders)


def depth():
    def run(count):
        model = nn.Sequential(*(nn.Linear(8, 8) if n % 2 else nn.Tanh() for n in range(count))).eval()
        candidate, batches = torch.ao.quantization.quantize_dynamic(model), [torch.randn(4, 8)]
        with tempfile.TemporaryDirectory() as folder:
            return min(
                seconds(lambda: nsreport.compare(model, candidate, batches).save(folder))
                for _ in range(ROUNDS)
            )

    few, many = run(500), run(5000)
    print(f"A whole report of 500 layers: {few:.2f} s; of 5,000: {many:.2f} s, {many / few:.1f} times")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    for benchmark in (resnet, distilbert, pt2e, depth):
        if benchmark.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            benchmark()
