"""An OpenVINO model on the CPU."""

from collections.abc import Collection, Mapping
from typing import Any

from nsreport.inputs.batch import Batch
from nsreport.matching.description import NoLayers
from nsreport.runtimes.graphs.decoders import ENCODED
from nsreport.runtimes.graphs.runner import GraphRunner
from nsreport.runtimes.graphs.session import Session
from nsreport.runtimes.openvino.file import OpenVinoFile, plain_words
from nsreport.runtimes.openvino.lifting import ModelGraph
from nsreport.runtimes.openvino.sessions import OpenVinoSession, compile_model, names_of


class OpenVinoRunner(GraphRunner[OpenVinoFile, ModelGraph]):
    plain_words = staticmethod(plain_words)

    def open(self, file: OpenVinoFile, optimised: bool = True) -> Session:
        if file.model is None:
            return OpenVinoSession(file.compiled)
        compiled = (optimised and file.compiled) or compile_model(file.name, file.model, optimised)
        return OpenVinoSession(
            compiled, names_of(file.model.inputs, "input"), names_of(file.model.outputs, "output")
        )

    def run_unoptimised(self, batch: Batch, index: int) -> Any:
        return None if self.files.main.model is None else super().run_unoptimised(batch, index)

    def lift(self, wires: Mapping[str, str], weight_counts: Collection[int]) -> ModelGraph:
        if self.files.main.model is None:
            raise NoLayers("A `CompiledModel` does not show its graph. Give the `Model` or its `.xml` file.")
        inputs, outputs = _first_step(self.files.main.model)
        if self.files.encoder:
            own, encoded = _first_step(self.files.encoder.model)
            outputs[ENCODED] = next(iter(encoded.values()))
            for name, port in inputs.items():
                wired = wires.get(name, name)
                source = outputs[ENCODED] if wired == ENCODED else own.setdefault(wired, port)
                if source is not port:
                    _redirect(port, source)
            inputs = own
        return ModelGraph(self.files.main.name, inputs, outputs)


def _first_step(model: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The inputs and the outputs of a copy, in which each state is what it starts as."""
    copy = model.clone()
    inputs = dict(zip(names_of(model.inputs, "input"), copy.inputs, strict=True))
    for node in copy.get_ordered_ops():
        if node.get_type_name() == "ReadValue" and node.get_input_size():
            _redirect(node.output(0), node.input_value(0))
    results = (result.input_value(0) for result in copy.get_results())
    return inputs, dict(zip(names_of(model.outputs, "output"), results, strict=True))


def _redirect(old: Any, new: Any) -> None:
    for reader in old.get_target_inputs():
        reader.replace_source_output(new)
