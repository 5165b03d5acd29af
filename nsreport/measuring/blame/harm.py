"""Each layer's harm: the squared output error that its own error makes alone.

A layer's error `e` moves a sample's outputs by some `u`, and a vector `v` that is backpropagated gives
<v, u> = <gradient, e> at every layer at once. The shares already take `v` along the outputs' error `d`, which
gives that part of |u|² exactly. Random signs give the rest, since <v, u>² is |u|² on average.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nsreport.graph.masks import NEAREST_MASK
from nsreport.measuring.layers.store import Store
from nsreport.measuring.outputs.reader import OutputPair
from nsreport.measuring.outputs.values import gated_error

# A draw is one random vector on one sample.
_DRAWS = 32
# A language model's many like layers have harms that lie close, and 32 draws leave their order to chance.
_DRAWS_OF_TOKENS = 128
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
        self.draws = _DRAWS_OF_TOKENS if self._class_axis == len(shape) - 1 == 2 else _DRAWS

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
        if left_out is None:
            return values if axis is None else values.sub_(values.mean(axis, keepdim=True))
        values.masked_fill_(left_out, 0)
        if axis is not None:
            counts = values.shape[axis] - left_out.sum(axis, keepdim=True, dtype=torch.float32)
            values.sub_(values.sum(axis, keepdim=True) / counts.clamp_min(1)).masked_fill_(left_out, 0)
        return values

    def along_error(self, values: Tensor, samples: int) -> Tensor:
        """<values, d> for each sample."""
        pairs = zip(*(each.reshape(samples, -1) for each in (values, self.direction())), strict=True)
        return torch.stack([torch.dot(ours, theirs) for ours, theirs in pairs]).double() / self.weight

    def _left_out(self) -> Tensor | None:
        reference = self._pair.reference
        values = reference.values.detach()
        masks = [~mask for mask in (self._pair.kept, reference.present) if mask is not None]
        if not all(abs(float(end)) < NEAREST_MASK for end in values.aminmax()):
            masks.append(~(values.abs() < NEAREST_MASK) & (self.direction() == 0))
        for mask in masks[1:]:
            masks[0] = masks[0] | mask
        return masks[0].expand(values.shape) if masks else None


def vectors_wanted(draws: int, samples: int, batches: int, shared_layers: float, values: int) -> int:
    """For one of so many batches. `shared_layers` is the part of the layers that give one draw a vector."""
    vectors = _DRAWS if shared_layers > _FEW else draws / samples
    wanted = math.ceil(max(vectors, _DRAWS_OF_A_FEW if shared_layers else 0) / batches)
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
        samples = len(self.energies)
        names = [name for name in self.along if name in integrated]
        apart = [name for name in names if len(self.along[name]) == samples]
        if len(apart) == len(names):
            return self._estimate(names, integrated, samples, is_whole=True)
        pooled = self._estimate(names, integrated, 1, is_whole=True)
        is_whole = sum(pooled[name] for name in apart) > (1 - _FEW) * sum(pooled.values())
        return pooled | self._estimate(apart, integrated, samples, is_whole)

    def _estimate(
        self, names: Sequence[str], integrated: Products, groups: int, is_whole: bool
    ) -> dict[str, float]:
        """`is_whole` if these layers make all of the error."""
        if not names:
            return {}

        def grouped(values: Tensor) -> Tensor:
            return values if values.shape[-1] == groups else values.sum(-1, keepdim=True)

        def matrix(products: Mapping[str, Tensor]) -> Tensor:
            return torch.stack([grouped(products[name]) for name in names])

        energies, along = grouped(self.energies), matrix(self.along)
        inverse = torch.where(energies > 0, 1 / energies, 0)
        across = torch.stack([matrix(probe) for probe in self.probes])
        across -= grouped(self.overlaps)[:, None] * along * inverse
        if is_whole:
            # The layers' moves add up to d, so what they leave across it is the bend of the way, which one
            # step cannot see. It goes back to the layers by their size: a gross fault's harm is then 1.
            sizes = along.square() * inverse + across.square().mean(0)
            across -= across.sum(1, keepdim=True) * (sizes / sizes.sum(0)).nan_to_num(0)
        harms = (matrix(integrated).square() * inverse + across.square().mean(0)).sum(1)
        return dict(zip(names, harms.tolist(), strict=True))
