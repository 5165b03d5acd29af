"""Which runtime runs a model."""

from nsreport.config.options import MeasuringOptions
from nsreport.inputs.parameters import Parameters
from nsreport.models.exported import Exported, Model
from nsreport.runtimes.aotinductor import AotInductorRunner
from nsreport.runtimes.executorch.runner import ExecuTorchRunner
from nsreport.runtimes.interface import Runner
from nsreport.runtimes.torch.runner import TorchRunner


def runner_for(
    model: Model, role: str, options: MeasuringOptions, parameters: Parameters | None = None
) -> Runner:
    """`parameters` are the reference's, which give a batch's arguments their names and their order.

    Whether a callable has layers shows only when it is traced. Without any, it is just run plain.
    """
    if not isinstance(model, Exported):
        return TorchRunner(model, role, options.seed, options.skip)
    if model.runtime == "executorch":
        return ExecuTorchRunner(model, role, parameters or Parameters())
    if model.runtime == "aotinductor":
        return AotInductorRunner(model, role, parameters or Parameters())
    from nsreport.runtimes.onnx.runner import OnnxRunner  # it imports the extra

    return OnnxRunner(model, role, parameters or Parameters())
