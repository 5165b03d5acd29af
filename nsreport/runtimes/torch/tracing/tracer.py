"""Records a real forward pass as a graph."""

import re
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn

from nsreport.graph import kinds
from nsreport.graph.calls import Call, Listener, Opaque
from nsreport.graph.nests import named_tensors, tensors_in
from nsreport.graph.ops import Graph, Grid, Op, Operand
from nsreport.graph.tensors import type_of
from nsreport.graph.trace import Trace
from nsreport.graph.weights import StoredWeight, bytes_in, is_subclass
from nsreport.inputs.batch import Batch
from nsreport.runtimes.torch.model import TorchModel
from nsreport.runtimes.torch.quantization import coding, readers, spelt_out, stored
from nsreport.runtimes.torch.quantization.idle_quantizers import idle_quantizers
from nsreport.runtimes.torch.quantization.offsets import channel_offset, module_offset
from nsreport.runtimes.torch.quantization.readers.reader import ModuleParts
from nsreport.runtimes.torch.quantization.stored import Origin
from nsreport.runtimes.torch.tracing.arguments import bind
from nsreport.runtimes.torch.tracing.interceptor import run_pass
from nsreport.runtimes.torch.tracing.routing import choices_of, pinned

_PARAMETRIZED = re.compile(r"parametrizations\.|\.original\d*$")


def trace(subject: TorchModel, batch: Batch, opaque: Opaque, choices: Sequence[Tensor] = ()) -> Trace:
    """With `choices`, the routing ops follow another model's, so that both take one path."""
    tracer = _Tracer(subject, choices)
    result, path = run_pass(subject, batch, tracer, opaque)
    graph = Graph(tuple(tracer.ops), tracer.outputs, path)
    return Trace(
        graph,
        result,
        tracer.weights,
        tracer.factors,
        list(tracer.constants.values()),
        tracer.choices,
        tracer.offsets,
        idle_quantizers(subject.scopes),
        gains=tracer.gains,
    )


@dataclass
class _Contents:
    """What was seen inside the opaque module that is running."""

    operands: dict[int, Tensor] = field(default_factory=dict)
    weights: dict[int, StoredWeight] = field(default_factory=dict)
    quantized: bool = False
    input_grid: Grid | None = None


class _Tracer(Listener):
    wants_sources = True

    def __init__(self, subject: TorchModel, pins: Sequence[Tensor]) -> None:
        self.ops: list[Op] = []
        self.weights: dict[int, list[StoredWeight]] = {}
        self.factors: dict[int, Tensor] = {}
        self.offsets: dict[int, Tensor] = {}
        self.gains: dict[int, StoredWeight] = {}
        self.constants: dict[int, Tensor] = {}
        self.choices: list[Tensor] = []
        self.outputs: frozenset[int] = frozenset()
        self._subject, self._pins = subject, pins
        # A tensor's producing op, -1 inside an opaque module, or its origin if no input reaches it.
        self._known: dict[int, tuple[weakref.ref[Tensor], int | Origin]] = {}
        self._unpacked: dict[int, tuple[Any, list[Tensor]]] = {}
        self._visits: dict[object, int] = {}
        self._contents = _Contents()
        self._given: list[tuple[Tensor, int | Origin]] = []

    def known(self, tensor: Tensor) -> int | Origin:
        reference, known = self._known.get(id(tensor), (None, -1))
        if reference is not None and reference() is tensor:
            return known
        name = self._subject.tensor_names.get(id(tensor), "")
        learned = isinstance(tensor, nn.Parameter)
        if name or learned or tensor.is_quantized:
            self.constants[id(tensor)] = tensor
        encoded = coding.coding_of(tensor)
        size = None if tensor.is_quantized or is_subclass(tensor) else tensor.element_size()
        origin = Origin(_PARAMETRIZED.sub("", name), learned or encoded is not None, encoded, size)
        if name and is_subclass(tensor):  # an op asks several times, and a library's coding is slow to read
            self._remember(tensor, origin)
        return origin

    def before(self, call: Call) -> None:
        if call.module is not None:
            self._contents = _Contents(operands={id(t): t for t in tensors_in(call.args)})
            self._given = [(t, self.known(t)) for t in tensors_in(call.args)]

    def inside(self, call: Call, result: Any) -> None:
        results, contents = tensors_in(result), self._contents
        if not results:
            return
        arguments, _ = bind(call.function, call.args, call.kwargs)
        known = [(tensor, self.known(tensor)) for tensor in call.tensors()]
        for tensor, producer in known:
            if isinstance(producer, int) and producer >= 0 and id(tensor) not in contents.operands:
                contents.operands[id(tensor)] = tensor
                self._given.append((tensor, producer))
        integers = any(isinstance(origin, Origin) and origin.coding for _, origin in known)
        contents.quantized |= integers or call.kinds[0] in ("quantize", "round")
        if self._is_static(call, [producer for _, producer in known]):
            self._note_static(call, arguments, results)
            return
        kind = self._refined_kind(call, arguments)
        is_folded = kind in kinds.NORMS and call.key.kind in kinds.WEIGHTED
        for weight in () if is_folded else self._weights(kind, call, arguments):
            contents.weights.setdefault(id(weight.tensor), weight)
        contents.input_grid = contents.input_grid or coding.input_grid(call.name, arguments)
        for tensor in results:
            self._remember(tensor, -1)

    def after(self, call: Call, result: Any) -> Any:
        arguments, declared = bind(call.function, call.args, call.kwargs)
        if call.module is None:
            known = [(tensor, self.known(tensor)) for tensor in call.tensors()]
        else:
            known = self._given
        if self._is_static(call, [producer for _, producer in known]):
            self._note_static(call, arguments, tensors_in(result))
            return result
        op = self._record(call, arguments, declared, known, tensors_in(result))
        if op.routes:
            if len(self.choices) < len(self._pins):
                result = pinned(call, result, self._pins[len(self.choices)])
            self.choices.append(choices_of(result).clone())
        for tensor in tensors_in(result):
            self._remember(tensor, op.index)
            written = any(tensor is given for given, _ in known) and op.kind not in kinds.GLUE
            if written and tensor._base is not None and isinstance(self.known(tensor._base), Origin):
                self._remember(tensor._base, op.index)  # a blank tensor, filled through a view
        return result

    def returned(self, result: Any) -> None:
        produced = (self.known(tensor) for _, tensor in named_tensors(result))
        self.outputs = frozenset(producer for producer in produced if isinstance(producer, int))

    def _record(
        self, call: Call, arguments: dict[str, Any], declared: str, known: list[Any], results: list[Tensor]
    ) -> Op:
        index, kind = len(self.ops), self._refined_kind(call, arguments)
        operands = _operands(arguments, known)
        grid = coding.grid_of(results[0])
        if call.module is not None and (reading := self._read(call, call.module, results[0])):
            weights = [stored.with_cast(reading.weight)] if reading.weight else []
            input_grid, grid, quantized = reading.input_grid, reading.grid, False
        elif call.module is not None:
            contents = self._contents
            weights, input_grid = list(contents.weights.values()), contents.input_grid
            quantized = contents.quantized and kind not in kinds.GLUE
            grid = coding.grid_of_module(call.module) if kind == "quantize" else grid
        else:
            weights, input_grid = (
                self._weights(kind, call, arguments),
                coding.input_grid(call.name, arguments),
            )
            quantized = False
            if kind == "quantize":
                grid, input_grid = (
                    coding.grid_of_step(call.name, arguments, results[0], len(operands) > 1),
                    None,
                )
            factor = stored.channel_factor(kind, arguments, self._is_constant)
            is_scaled = kind == "mul" and factor is not None and len(factor)
            if is_scaled and (spelt := spelt_out.take_step(operands, factor, self.ops, self.offsets)):  # type: ignore[arg-type]
                kind, grid = "quantize", spelt
            elif factor is not None:
                self.factors[index] = factor
            if kind == "clamp":  # its ends may be constant tensors
                ends = (end for end in ("min", "max") if self._is_constant(arguments.get(end)))
                arguments |= {
                    k: float(arguments[k]) for k in ends if torch.as_tensor(arguments[k]).numel() == 1
                }
            if kind == "mul" and not weights and (gain := stored.find_gain(arguments, self._origin)):
                self.gains[index] = gain
        if call.module is None:
            offset = channel_offset(kind, call.name, arguments, self._is_constant)
        else:
            offset = module_offset(kind, call.module)
        if offset is not None:
            self.offsets[index] = offset
        if weights:
            self.weights[index] = weights
        halved = any(weight.is_halved for weight in weights)
        op = Op(
            index=index,
            key=call.key,
            kinds=(kind, *call.kinds[1:]),
            function=call.name,
            scope=call.scope,
            visit=self._visits.setdefault(call.visit, len(self._visits)),
            source=call.source,
            arguments={name: self._shown(value, known) for name, value in arguments.items()},
            operands=operands,
            declared=declared,
            results=tuple(map(type_of, results)),
            grid=grid,
            input_grid=None if halved else input_grid,
            has_weights=bool(weights),
            quantized_weights=quantized or any(w.coding and w.coding.is_narrow for w in weights),
            halved_weights=halved,
            opaque=call.module is not None,
        )
        self.ops.append(op)
        return op

    def _read(self, call: Call, module: nn.Module, output: Tensor) -> ModuleParts | None:
        reader = readers.reader_of(module)
        if reader is None or not reader.kind(module):
            return None
        reading = reader.read(module, tensors_in(call.args), output)
        weight = reading.weight
        if weight is None:
            return reading
        # The fingerprint must see scales that the module keeps outside its buffers.
        parts = tensors_in([weight.coding.scale, weight.coding.zero_point]) if weight.coding else []
        self.constants.update({id(part): part for part in parts})
        name = self._subject.tensor_names.get(id(weight.tensor), "")
        is_transposed = getattr(module, "transposed", False)
        layout = {"layout": "transposed-conv", "groups": module.groups} if is_transposed else {}
        return replace(reading, weight=replace(weight, name=name, **layout))  # type: ignore[arg-type]

    def _is_static(self, call: Call, known: list[int | Origin]) -> bool:
        kind = call.kinds[0]
        if kind == "input" or kind in kinds.WEIGHTED or (call.module is not None and kind not in kinds.GLUE):
            return False  # a position embedding reads no input, and is a layer all the same
        if kind == "select" and call.name == "__getitem__" and _picks_an_expert(call, known):
            return True
        return kind == "blank" or all(isinstance(origin, Origin) for origin in known)

    def _note_static(self, call: Call, arguments: Mapping[str, Any], results: list[Tensor]) -> None:
        kind = call.kinds[0]
        sources = [] if kind == "blank" else call.tensors()
        pairs = [(tensor, origin) for tensor in sources if isinstance(origin := self.known(tensor), Origin)]
        source, origin = max(
            pairs, key=lambda pair: (pair[0].numel(), bool(pair[1].coding)), default=(None, Origin())
        )
        for result in results:
            encoded = coding.coding_of(result) if result.is_quantized or is_subclass(result) else None
            if encoded is None and kind == "quantize" and call.module is not None:
                encoded = coding.coding_of_module(call.module, result)
            elif encoded is None and kind in ("quantize", "dequantize") and len(arguments) > 1:
                encoded = coding.coding_of_call(arguments, result)
            elif encoded is None and source is not None:
                encoded = stored.inherited_coding(kind, origin, source, result, source is sources[0])
            size = origin.element_bytes
            if source is not None and is_subclass(source):
                size = min(result.element_size(), bytes_in(source) / max(source.numel(), 1))
            elif size and source is not None and result.numel() > source.numel():
                size *= source.numel() / result.numel()  # unpacked
            learned = origin.learned or (encoded is not None and bool(origin.name))
            self._remember(result, Origin(origin.name, learned, encoded, size))

    def _refined_kind(self, call: Call, arguments: Mapping[str, Any]) -> str:
        """The kind, where it depends on the arguments."""
        kind = call.kinds[0]
        if call.module is not None:
            return kind
        if kind == "dropout" and not (
            arguments.get("training", arguments.get("train")) and arguments.get("p")
        ):
            return "identity"
        if kind == "hardtanh" and (arguments.get("min_val"), arguments.get("max_val")) == (0, 6):
            return "relu6"
        if kind == "matmul" and len(call.args) == 2:
            matrix = call.args[1]
            origin = self._origin(matrix)
            return "linear" if origin and origin.learned and matrix.ndim == 2 else kind
        return kind

    def _weights(self, kind: str, call: Call, arguments: Mapping[str, Any]) -> list[StoredWeight]:
        if kind in kinds.GLUE:
            return []
        return stored.find_weights(kind, call.name, arguments, self._origin, self._unpack)

    def _unpack(self, packed: Any) -> list[Tensor]:
        if hash(packed) not in self._unpacked:
            weights, biases = stored.unpack(packed)
            self._unpacked[hash(packed)] = packed, weights
            self.constants.update({id(tensor): tensor for tensor in weights + biases})
        return self._unpacked[hash(packed)][1]

    def _origin(self, tensor: Tensor) -> Origin | None:
        known = self.known(tensor)
        return known if isinstance(known, Origin) else None

    def _is_constant(self, value: Any) -> bool:
        return (
            self._origin(value) is not None if isinstance(value, Tensor) else isinstance(value, (int, float))
        )

    def _remember(self, tensor: Tensor, known: int | Origin) -> None:
        self._known[id(tensor)] = weakref.ref(tensor), known

    def _shown(self, value: Any, known: list[Any]) -> object:
        if isinstance(value, (tuple, list)):
            return tuple(self._shown(item, known) for item in value)
        if isinstance(value, Tensor):
            origin = next((origin for tensor, origin in known if tensor is value), Origin())
            return (
                f"%{origin}" if isinstance(origin, int) else f"{origin.name or 'constant'}: {type_of(value)}"
            )
        if isinstance(value, torch.ScriptObject):
            return "packed weights"
        if value is None or isinstance(value, (bool, int, float, str)):
            return value
        return str(value) if isinstance(value, (torch.dtype, torch.device, slice)) else type(value).__name__


def _picks_an_expert(call: Call, known: list[int | Origin]) -> bool:
    """One matrix of a learned stack, by an index that the inputs chose."""
    stack, index = call.args[:2]
    is_learned = isinstance(known[0], Origin) and known[0].learned
    return is_learned and stack.ndim == 3 and isinstance(index, Tensor) and index.ndim == 0


def _operands(arguments: Mapping[str, Any], known: list[tuple[Tensor, int | Origin]]) -> tuple[Operand, ...]:
    places = [
        (argument, index_of_arg, index_within_arg)
        for index_of_arg, (argument, value) in enumerate(arguments.items())
        for index_within_arg in range(len(tensors_in(value)))
    ]
    # An opaque module's keyword arguments are known only from the ops that read them.
    places += [("keyword", len(arguments), index) for index in range(len(known) - len(places))]
    return tuple(
        Operand(*places[position], position, producer, type_of(tensor))
        for position, (tensor, producer) in enumerate(known)
        if isinstance(producer, int) and producer >= 0
    )
