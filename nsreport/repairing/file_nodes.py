"""Turns a `keep_float` list of layer names into the node names that a file's quantizer takes."""

from collections.abc import Iterable

from nsreport.config.options import Options
from nsreport.errors import ConfigError, InputError, did_you_mean
from nsreport.inputs.batches import as_batches
from nsreport.inputs.parameters import read_parameters
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.description import NoLayers
from nsreport.matching.patterns import Patterns
from nsreport.models.loading import as_model
from nsreport.runtimes.opening import runner_for
from nsreport.runtimes.runtime import Exported


def keep_float_nodes(model: object, file: object, batch: object, names: Iterable[str]) -> list[str]:
    """The names of the nodes that a quantizer must skip, to leave these layers of `model` in float.

    `file` is the float ONNX or OpenVINO model that the quantizer gets, or its path. Its nodes are paired
    with the model's layers on `batch`.
    """
    # The step that quantizes an input has no node of its own in a float file.
    wanted = [name for name in names if name.partition("#")[0] != "quantize"]
    if not wanted:
        return []
    reference, exported = as_model(model, "`model` is", False), as_model(file, "`file` is", False)
    if not isinstance(exported, Exported):
        raise ConfigError("`keep_float_nodes` takes the PyTorch model first, and then its float export.")
    options = Options()
    first = next(iter(as_batches([batch], options, reference)), None)
    if first is None:
        raise InputError("`keep_float_nodes` needs one batch of the model's inputs.")
    with (
        runner_for(reference, "model", options) as of_model,
        runner_for(exported, "float file", options, read_parameters(reference)) as of_file,
    ):
        of_model.start(first)
        try:
            matching = of_file.describe(of_model, first, 0, Patterns(), BackendRules()).matching
        except NoLayers as why:
            raise ConfigError(f"`keep_float_nodes` finds no layers. {why}") from None
        nodes_of = {stray.name: list[str]() for stray in matching.strays}
        for pair in matching.pairs:
            nodes_of |= dict.fromkeys([pair.name, *pair.op_names], of_file.node_names(pair))
            if pair.name in wanted and pair.candidate.ops and not nodes_of[pair.name]:
                raise ConfigError(
                    f"The nodes of `{pair.name}` have no names in the float file, so no quantizer can be "
                    "told to exclude them. Give each node a name before quantizing."
                )
    for name in wanted:
        if name not in nodes_of:
            raise ConfigError(
                f"`keep_float` names `{name}`, which is no layer.{did_you_mean(name, nodes_of)}"
            )
    return of_file.names_to_exclude(list(dict.fromkeys(node for name in wanted for node in nodes_of[name])))
