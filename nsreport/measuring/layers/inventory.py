"""All that a report says of a plan's layers before any batch is summed."""

from dataclasses import asdict, dataclass, field

from nsreport.graph import kinds
from nsreport.graph.trace import Trace
from nsreport.graph.weights import UNKNOWN, is_subclass
from nsreport.matching.backend_rules import BackendRules
from nsreport.matching.chains import FusableRun
from nsreport.matching.description import Description
from nsreport.matching.layers import Matching, Pair
from nsreport.matching.patterns import Patterns
from nsreport.measuring.clues.biases import compare_biases
from nsreport.measuring.clues.layer_clues import LayerClues
from nsreport.measuring.clues.replay import Swaps
from nsreport.measuring.digests import digest
from nsreport.measuring.weights.ledger import Ledger
from nsreport.measuring.weights.pairs import Weighed, folded_factor, weigh
from nsreport.report.schema import Flow, MeasuredInput, MeasuredLayer, ReferenceOp, Settings, Unmatched
from nsreport.report.schema.records import interleave
from nsreport.runtimes.interface import Runner

# Flows whose kernels are the engine's, so that its rules apply.
_ENGINE_FLOWS = ("eager", "dynamic", "fx", "qat", "torchscript")


@dataclass
class Inventory:
    """Grows when a batch takes a path with new layers."""

    rules: BackendRules
    candidate: Runner
    keeps_swaps: bool = False
    flow: Flow = "float"
    layers: dict[str, MeasuredLayer] = field(default_factory=dict)
    order: list[str] = field(default_factory=list)
    unmatched: dict[tuple[str, str], Unmatched] = field(default_factory=dict)
    swaps: dict[str, Swaps] = field(default_factory=dict)
    _ledger: Ledger = field(default_factory=Ledger)

    def extend(self, description: Description) -> None:
        matching, traces = description.matching, description.traces
        if not self.layers:
            self.flow = description.flow
        clues = LayerClues(description)
        for pair in matching.pairs:
            if pair.name not in self.layers:
                weighed, (bias, shift) = (
                    weigh(pair, traces, self.candidate),
                    compare_biases(pair, description),
                )
                self.layers[pair.name] = self._layer(pair, traces, weighed).replace(
                    evidence=clues.of(pair, bias)
                )
                if self.keeps_swaps and (weighed.differing or shift is not None):
                    self.swaps[pair.name] = Swaps(
                        weighed.differing, folded_factor(pair.reference, traces[0]), shift
                    )
        if self.flow == "float" and any(layer.quantized for layer in self.layers.values()):
            self.flow = "custom"  # its weights were rounded, and stored as floats
        self.order = interleave(self.order, [pair.name for pair in matching.pairs])
        for stray in matching.strays:
            if (stray.name, stray.side) not in self.unmatched:
                weights = traces[stray.side == "candidate"].weights.get(stray.op.index, ())
                count, size = self._ledger.add_stray(stray, weights)
                self.unmatched[stray.name, stray.side] = Unmatched(
                    name=stray.name,
                    side=stray.side,
                    reason=stray.reason,
                    weight_count=count,
                    weight_bytes=size,
                )

    def _layer(self, pair: Pair, traces: tuple[Trace, Trace], weighed: Weighed) -> MeasuredLayer:
        gains = [traces[0].gains[op.index] for op in pair.reference.ops if op.index in traces[0].gains]
        sizes = self._ledger.add_layer(pair, weighed, gains)
        grid, base = pair.candidate.grid, pair.base
        settings = Settings(
            input=pair.input_grid.describe() if pair.input_grid else None,
            weight=weighed.setting,
            output=grid.describe() if grid else None,
        )
        return MeasuredLayer(
            name=pair.name,
            kind=pair.kind,
            quantized=pair.quantized or (weighed.setting is not None and weighed.setting.dtype == UNKNOWN),
            weights=weighed.figures,
            inputs=[
                MeasuredInput(
                    argument=each.operands[0].argument,
                    index_of_arg=each.operands[0].index_of_arg,
                    index_within_arg=each.operands[0].index_within_arg,
                    producer=each.producer,
                )
                for each in pair.inputs
            ],
            settings=settings,
            scope=base.scope.path,
            module_class=base.scope.module_class,
            source=base.source,
            shape=list(pair.reference.values[0].result.shape),
            ops=list(pair.op_names),
            candidate_ops=[
                op.function for op in (*pair.candidate.ops, *pair.candidate.steps[:1]) if op.kind != "input"
            ],
            nodes=self.candidate.node_names(pair),
            paired_by=pair.paired_by,
            scale_owner=pair.scale_owner,
            fixed_range=grid is not None
            and pair.kind in self.rules.fixed_range
            and _is_unit_range(grid.range),
            rounds_apart=traces[0].is_widened or _rounds_apart(pair),
            float_island=pair.float_island,
            unsupported=self._unsupported(pair, settings),
            **asdict(sizes),
        )

    def _unsupported(self, pair: Pair, settings: Settings) -> str | None:
        if self.flow not in _ENGINE_FLOWS or not pair.candidate.ops:
            return None
        if pair.quantized:
            return self.rules.why_refused(pair.kind, settings)
        if pair.float_island or pair.kind in kinds.MATRIX:
            return self.rules.why_float(pair.kind, self.flow == "dynamic")
        return None


def _rounds_apart(pair: Pair) -> bool:
    reference, candidate = (chain.values[0].result.dtype for chain in (pair.reference, pair.candidate))
    return reference in ("float16", "bfloat16") and (pair.rescaled or reference != candidate)


def _is_unit_range(bounds: tuple[float, float]) -> bool:
    return bounds[0] in (0, -1) and 0.99 < bounds[1] <= 1


def reference_ops(description: Description) -> list[ReferenceOp]:
    """What aligns this measurement's layers with those of another commit."""
    described, matching, traced = [], description.matching, description.traces[0]
    for op in traced.graph.ops:
        if op.index in matching.reference_names:
            weights = [weight.tensor for weight in traced.weights.get(op.index, ())]
            # A corner of a large matrix tells it from the others.
            corners = [w if is_subclass(w) or w.is_quantized else w[:8] for w in weights]
            name, shape = matching.reference_names[op.index], list(op.result.shape)
            described.append(
                ReferenceOp(name=name, kind=op.kind, shape=shape, digest=digest(corners)[:12] * bool(weights))
            )
    return described


def missed_fusions(matching: Matching, rules: BackendRules) -> list[list[str]]:
    """Runs of layers that the backend has one kernel for, and that the candidate quantizes one by one."""
    patterns, wiring = Patterns(rules.fusions), matching.wirings[0]
    pair_of = {op.index: pair for pair in matching.pairs for op in pair.reference.ops}
    missed, seen = [], set()
    for pair in matching.pairs:
        if pair.reference.ops and pair.candidate.grid and pair.name not in seen:
            run = [pair_of.get(op.index) for _, op in FusableRun(wiring, pair.base, patterns, ()).atoms]
            names = list(dict.fromkeys(each.name for each in run if each and each.candidate.ops))
            if len(names) > 1:
                missed.append(names)
                seen.update(names)
    return missed
