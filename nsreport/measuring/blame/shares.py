"""Each layer's share of the output error, by integrated gradients along the way from reference to candidate.

The reference runs with `alpha` times its local error added at every layer: at 0 it is the reference, and
at 1 the candidate. A layer's part of |d|², d being the outputs' difference, is the mean over alpha of
<gradient of <d, outputs> at that layer, its local error>. The first step also estimates the harms.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from nsreport.graph.differences import energy
from nsreport.graph.ops import Key
from nsreport.measuring.blame.checking import HarmCheck
from nsreport.measuring.blame.harm import BlamedOutput, Probing, Products, vectors_wanted
from nsreport.measuring.blame.injection import LocalErrors, Place, Step
from nsreport.measuring.blame.sample_axis import SampleAxis, find_sample_axis, products_by_sample
from nsreport.measuring.layers.plan import Plan
from nsreport.measuring.layers.sampling import Spread
from nsreport.measuring.layers.store import LoggedTensor

# Each grid of midpoints contains the one before, so no step is wasted.
_STEPS = (1, 3, 9)
# How near the parts must sum to the whole.
_TOLERANCE = 0.1


def why_no_gradient(plan: Plan) -> str | None:
    if any(op.grid or op.input_grid or op.quantized_weights for op in plan.graph.ops):
        return "no gradient flows through a quantized reference"
    if plan.reference.in_torch is None:
        return "no gradient can be taken through a reference that is no PyTorch model"
    if plan.subject.scripted:
        return "no gradient can be taken inside a TorchScript reference"
    if any(key.kind == "grad" for key in plan.graph.path):
        return "the model takes a gradient in its forward, whose error cannot be split among the layers"
    return None


@dataclass(frozen=True)
class Attribution:
    parts: Mapping[str, float]  # of |d|², by layer
    harms: Mapping[str, float]  # on the same scale
    estimated: Mapping[str, float]  # the harms that no injection has checked
    steps: int
    draws: int


class Blamer:
    """Attributes one batch's error."""

    def __init__(
        self,
        errors: LocalErrors,
        outputs: Mapping[str, BlamedOutput],
        axes: dict[Place, SampleAxis | None],
        seed: int,
        loops: Mapping[str, str],
    ) -> None:
        """`axes` keeps, from batch to batch, where each layer has its samples.

        `loops` gives each call of a loop its first, which is charged with all: their errors add up in step.
        """
        self._rows = {name: loops.get(name, name) for name in errors.by_layer}
        self._errors, self._outputs, self._seed = errors, outputs, seed
        self._samples = errors.batch.size if all(each.per_sample for each in outputs.values()) else 1
        self._axes = axes if self._samples > 1 else {}
        self._places = [(name, n) for name, held in errors.by_layer.items() for n in range(len(held))]

    def attribute(self, total: float, reference: Any, rerouted: Counter[Key], spread: Spread) -> Attribution:
        """`total` is the weighted |d|². The harm's draws are divided among the blamed batches."""
        probing = self._probe(Step(self._errors, 0.5), spread)
        start = own = self._errors.read_outputs(reference)
        if rerouted or any(op.result.dtype in ("float16", "bfloat16") for op in self._errors.plan.graph.ops):
            start = self._errors.outputs_with(())
        routed, routing_harms = self._routing(own, start, rerouted)
        sums = dict(probing.along)
        for steps in _STEPS:
            for number in (i for i in range(steps) if steps > 1 and i % 3 != 1):
                step = Step(self._errors, (number + 0.5) / steps)
                for name, products in self._products(step, self._directions(), is_last=True).items():
                    _accumulate(sums, name, products)
            parts = Counter(routed)
            parts.update({name: float(products.sum()) / steps for name, products in sums.items()})
            if not abs((explained := sum(parts.values()) / total) - 1) > _TOLERANCE:
                break
        estimates = probing.harms({name: products / steps for name, products in sums.items()})
        if not math.isfinite(explained + sum(estimates.values())):
            raise ArithmeticError("the gradient is not finite")
        check = HarmCheck(
            {name: estimates.get(name, 0) / total for name in self._rows.values()},
            lambda names: self._harm_of(names, start) / total,
        )
        check.run(is_unexplained=explained < 0.5)
        harms = Counter(routing_harms)
        harms.update({name: harm * total for name, harm in check.harms.items()})
        estimated = {name: harm * total for name, harm in check.harms.items() if name not in check.measured}
        groups = self._samples if self._shared_layers() < 0.5 else 1
        return Attribution(parts, harms, estimated, steps, len(probing.probes) * groups)

    def _probe(self, step: Step, spread: Spread) -> Probing:
        if self._samples > 1 and any(place not in self._axes for place in self._places):
            self._find_axes(step)
        values = sum(math.prod(op.result.shape) for op in self._errors.plan.graph.ops)
        generator, probes, overlaps = torch.Generator().manual_seed(self._seed), [], []
        for _ in range(vectors_wanted(self._samples, spread, self._shared_layers(), values)):
            vectors = {name: output.probe(generator) for name, output in self._outputs.items()}
            overlaps.append(self._along_error(vectors))
            probes.append(self._products(step, vectors))
            del vectors
        along = self._products(step, self._directions(), is_last=True)
        return Probing(self._along_error(self._directions()), along, probes, torch.stack(overlaps))

    def _directions(self) -> dict[str, Tensor]:
        return {name: output.direction() for name, output in self._outputs.items()}

    def _find_axes(self, step: Step) -> None:
        """Goes back from one sample's outputs, and sees how far the gradient spreads."""
        # One in the middle, in case the "samples" are steps in time.
        sample, generator, vectors = self._samples // 2, torch.Generator().manual_seed(0), {}
        for name, output in self._outputs.items():
            signs = vectors[name] = output.random_signs(generator)
            signs[:sample], signs[sample + 1 :] = 0, 0
        found: dict[Place, SampleAxis | None] = dict.fromkeys(self._places, SampleAxis(0, False))

        def record(place: Place, gradient: Tensor, error: LoggedTensor) -> None:
            found[place] = found[place] and find_sample_axis(gradient, sample, self._samples)

        step.backpropagate(vectors, record)
        self._axes.update(found)

    def _shared_layers(self) -> float:
        shared = sum(self._axes.get(place) is None for place in self._places)
        return shared / max(len(self._places), 1)

    def _products(self, step: Step, vectors: Mapping[str, Tensor], *, is_last: bool = False) -> Products:
        found: Products = {}

        def record(place: Place, gradient: Tensor, error: LoggedTensor) -> None:
            products = products_by_sample(gradient, error.get(), self._axes.get(place), self._samples)
            _accumulate(found, self._rows[place[0]], products)

        step.backpropagate(vectors, record, is_last=is_last)
        return found

    def _along_error(self, vectors: Mapping[str, Tensor]) -> Tensor:
        outputs = self._outputs.items()
        return torch.stack(
            [output.along_error(vectors[name], self._samples) for name, output in outputs]
        ).sum(0)

    def _harm_of(self, rows: Collection[str], start: Mapping[str, Tensor]) -> float:
        names = [name for name, row in self._rows.items() if row in rows]
        return self._moved(self._difference(start, self._errors.outputs_with(names)))[1]

    def _difference(self, start: Mapping[str, Tensor], end: Mapping[str, Tensor]) -> dict[str, Tensor]:
        return {k: (end[k].detach().float() - start[k].detach()).nan_to_num_(0, 0, 0) for k in self._outputs}

    def _moved(self, difference: Mapping[str, Tensor]) -> tuple[float, float]:
        """How far the outputs moved along their error, and the square of how far in all."""
        part = harm = 0.0
        for name, output in self._outputs.items():
            moved = difference[name]
            part += float(output.along_error(moved, 1)) * output.weight
            harm += output.weight * energy(output.gated(moved))
        return part, harm

    def _routing(
        self, free: Mapping[str, Tensor], pinned: Mapping[str, Tensor], rerouted: Counter[Key]
    ) -> list[dict[str, float]]:
        """The parts and the harms of the candidate's choices alone, split by the choices that differ."""
        pairs = self._errors.plan.outputs
        counts = {pair.name: count for key, count in rerouted.items() for pair in pairs.get(key, ())[:1]}
        figures = self._moved(self._difference(free, pinned)) if counts else (0, 0)
        return [{name: each * n / sum(counts.values()) for name, n in counts.items()} for each in figures]


def _accumulate(sums: Products, name: str, products: Tensor) -> None:
    before = sums.get(name)
    if before is not None:
        products = (
            before + products if len(before) == len(products) else (before.sum() + products.sum())[None]
        )
    sums[name] = products
