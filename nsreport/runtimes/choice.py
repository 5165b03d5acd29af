"""Which runtime runs a model."""

from nsreport.config.options import Options
from nsreport.runtimes.interface import Runner
from nsreport.runtimes.torch.runner import TorchRunner
from nsreport.runtimes.torch.subject import Model


def runner_for(model: Model, role: str, options: Options) -> Runner:
    """Whether a callable has layers shows only when it is traced. Without any, it is just run plain."""
    return TorchRunner(model, role, options.seed, options.skip)
