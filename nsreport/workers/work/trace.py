"""What the worker of `nsreport trace` does."""

from nsreport.errors import InputError, SpecError
from nsreport.inputs.batches import load_batches
from nsreport.matching.listing import list_graph
from nsreport.matching.patterns import BUILT_IN, Patterns
from nsreport.runtimes.runtime import Exported
from nsreport.runtimes.torch.first_call import differs_from_plain, first_call
from nsreport.runtimes.torch.model import TorchModel
from nsreport.runtimes.torch.tracing import opaque
from nsreport.runtimes.torch.tracing.tracer import trace
from nsreport.workers.loader import Loader


def run(loader: Loader) -> str:
    options, model = loader.options, loader.model("candidate")
    if isinstance(model, Exported):
        raise SpecError(
            f"`{options.candidate}` runs outside PyTorch, and `nsreport trace` lists PyTorch's ops. "
            "Trace the model that it was exported from."
        )
    batch = next(load_batches(options, model), None)
    if batch is None:
        raise InputError("The inputs hold no batches. Give at least one.")
    with TorchModel(model, "model", options.seed) as subject:
        _, doubt = first_call(subject, batch, subject.call)
        opaque.check_skipped([subject], options.skip)
        traced = trace(subject, batch, opaque.skipped(subject, options.skip))
        remarks = [*subject.notes, doubt, differs_from_plain(subject, traced.result)]
    listing = list_graph(traced.graph, Patterns((*BUILT_IN, *options.patterns)))
    return "\n\n".join([listing, *filter(None, remarks)])
