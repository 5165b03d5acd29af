"""Each layer's harm: the squared output error that its own error makes alone.

A layer's error `e` moves a sample's outputs by some `u`, and a vector `v` that is backpropagated gives
<v, u> = <gradient, e> at every layer at once. The shares already take `v` along the outputs' error `d`, which
gives that part of |u|² exactly. Random signs give the rest, since <v, u>² is |u|² on average.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nsreport.graph.masks import NEAREST_MASK
from nsreport.measuring.layers.sampling import Spread
from nsreport.measuring.layers.store import Store
from nsreport.measuring.outputs.reader import OutputPair
from nsreport.measuring.outputs.values import gated_error

# A draw is one random vector on one sample.
_DRAWS = 32
# A layer that made a drop leads by far, and the leaders' harms are measured, so a change needs fewer.
_DRAWS_OF_A_CHANGE = 8
# For a layer that all samples share, such as a position embedding, a whole batch is one draw.
_DRAWS_OF_A_FEW = 8
_FEW = 0.1
# Each vector is a backward pass, so a batch gets only as many as fit this many values of layers' outputs.
_AFFORDED_VALUES = 2**31
_ALWAYS_AFFORDED = 4

Products = dict[str, Tensor]
"""By layer, <gradient, e> for each sample; or one value, where the layer's samples cannot be told apart."""


class BlamedOutput:
    """One output on one batch, as the gate counts it. `weight` multiplies its squared error."""

    def __init__(self, pair: OutputPair, weight: float, store: Store) -> None:
        self._direction = store.hold(gated_error(pair).mul_(weight), copy=False)
        self.weight, self._pair = weight, pair
        shape, axis = pair.reference.values.shape, pair.reading.axis
        is_column = len(shape) == 0 or (len(shape) == 1 and pair.per_sample)
        is_centred = pair.reading.role == "logits" and not is_column and shape[axis % len(shape)] > 1
        self._class_axis = axis % len(shape) if is_centred else None
        self.per_sample = pair.per_sample and self._class_axis != 0

    def direction(self) -> Tensor:
        """The weighted error. It may come from the disk, so do not keep it."""
        return self._direction.get()

    def random_signs(self, generator: torch.Generator) -> Tensor:
        signs = torch.empty(self._pair.reference.values.shape, dtype=torch.float32)
        return signs.random_(2, generator=generator).mul_(2).sub_(1)

    def probe(self, generator: torch.Generator) -> Tensor:
        return self.gated(self.random_signs(generator)).mul_(math.sqrt(self.weight))

    def gated(self, values: Tensor) -> Tensor:
        """In place, without what the gate leaves out: padding, masks and each row's mean."""
        left_out, axis = self._left_out(), self._class_axis
        if axis is not None and (left_out is None or left_out.shape[axis] == 1):
            values.sub_(values.mean(axis, keepdim=True))
        elif axis is not None and left_out is not None:
            counts = values.shape[axis] - left_out.sum(axis, keepdim=True, dtype=torch.float32)
            values.sub_(values.masked_fill_(left_out, 0).sum(axis, keepdim=True) / counts.clamp_min(1))
        return values if left_out is None else values.masked_fill_(left_out, 0)

    def along_error(self, values: Tensor, samples: int) -> Tensor:
        """<values, d> for each sample."""
        pairs = zip(*(each.reshape(samples, -1) for each in (values, self.direction())), strict=True)
        return torch.stack([torch.dot(row, direction) for row, direction in pairs]).double() / self.weight

    def _left_out(self) -> Tensor | None:
        reference = self._pair.reference
        values = reference.values.detach()
        masks = [~mask for mask in (self._pair.kept, reference.present) if mask is not None]
        if not all(abs(float(end)) < NEAREST_MASK for end in values.aminmax()):
            masks.append(~(values.abs() < NEAREST_MASK) & (self.direction() == 0))
        for mask in masks[1:]:
            masks[0] = masks[0] | mask
        return masks[0][(None,) * (values.ndim - masks[0].ndim)] if masks else None


def vectors_wanted(samples: int, spread: Spread, shared_layers: float, values: int) -> int:
    """For one of the blamed batches.

    `shared_layers` is the part of the layers that give one draw a vector.
    """
    draws, fewest = (_DRAWS_OF_A_CHANGE, 0) if spread.is_by_error else (_DRAWS, _DRAWS_OF_A_FEW)
    vectors = draws if shared_layers > _FEW else draws / samples
    wanted = math.ceil(max(vectors, fewest if shared_layers else 0) / len(spread.blamed))
    return min(wanted, max(_AFFORDED_VALUES // max(values, 1), _ALWAYS_AFFORDED))


@dataclass(frozen=True)
class Probing:
    """What the backward passes of one step gave."""

    energies: Tensor
    """|d|² for each sample."""
    along: Products
    probes: Sequence[Products]
    overlaps: Tensor
    """<v, d> for each probe and sample."""

    def harms(self, integrated: Products) -> dict[str, float]:
        """`integrated` is `along`, averaged over the whole way from the reference to the candidate."""
        harms = {}
        for name in self.along.keys() & integrated.keys():
            figures = [self.energies, self.overlaps, self.along[name], integrated[name]]
            figures.append(torch.stack([probe[name] for probe in self.probes]))
            if any(each.shape[-1] != len(self.energies) for each in figures):
                figures = [each.sum(-1, keepdim=True) for each in figures]
            energies, overlaps, along, whole_way, probed = figures
            inverse = torch.where(energies > 0, 1 / energies, 0)
            across = probed - overlaps * along * inverse
            harms[name] = float((whole_way.square() * inverse + across.square().mean(0)).sum())
        return harms
