"""What is asked of the models as they ship, once every batch is measured: their text and their speed."""

from collections.abc import Sequence

from nsreport.errors import NsreportError
from nsreport.measuring.candidate import Candidate
from nsreport.measuring.loop import Loop
from nsreport.measuring.plain.generation import Generator
from nsreport.measuring.plain.latency import time_calls
from nsreport.measuring.plain.recipes import RecipeMeter
from nsreport.report.schema import Measured
from nsreport.runtimes.interface import Runner


def with_plain_runs(
    measured: Measured, reference: Runner, candidate: Candidate, recipes: Sequence[RecipeMeter], loop: Loop
) -> Measured:
    """`measured` with its recipes, generations and latency. The first shard does the last two for all."""
    batches, options, progress = loop.batches, loop.options, loop.progress
    runners = [candidate.gated, *(each.runner for each in recipes)]
    added: list[dict[str, object]] = [{} for _ in runners]
    failures = []
    if (options.latency or options.generate) and (options.shard or (1, 1))[0] == 1:
        for runner in (reference, *runners):
            runner.before_batch(batches, 0)
        timed = time_calls(reference, runners, batches[0], progress) if options.latency else []
        for fields, latency in zip(added, timed, strict=False):
            fields["latency"] = latency
        try:
            if options.generate:
                generator = Generator(reference, candidate.outputs, batches, options.generate, progress)
                for fields, runner in zip(added, runners, strict=True):
                    fields["generations"] = generator.beside(runner)
        except NsreportError as error:  # the other figures stand
            failures.append(f"`--generate` could not be done. {error}")
    others = [each.measured().replace(**fields) for each, fields in zip(recipes, added[1:], strict=True)]
    return measured.replace(**added[0], recipes=others, failures=failures)
