"""A circuit as torch operations, level by level: for any device, and for derivatives of any order."""

from math import inf, log
from typing import NamedTuple

import numpy
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from .circuit import LARGEST_GAP, LOWEST_EXPONENT, UNKNOWN, Circuit, Form, Layout, leaf
from .rows import by_variable, values_of


class _Level(NamedTuple):
    size: int
    slots: Tensor
    owners: Tensor  # of its edges, among its nodes
    operands: Tensor  # [2, edges], as slots
    order: Tensor  # from the pieces that lower levels hand it, to those operands
    handed: Tensor  # its nodes that higher levels read,
    readers: list[int]  # those levels,
    lengths: list[int]  # and how many each reads


class Levels:
    """A level hands each reader a piece of its own, so that no gradient has the size of the circuit."""

    def __init__(self, circuit: Circuit, device: torch.device) -> None:
        def groups(keys: numpy.ndarray, order: numpy.ndarray) -> list[numpy.ndarray]:
            return numpy.split(order, numpy.bincount(keys, minlength=top + 1).cumsum()[:-1])

        def tensor(array: numpy.ndarray) -> Tensor:
            with torch.inference_mode(False):
                return torch.tensor(array, dtype=torch.long, device=device)

        depths, top = circuit.depths, int(circuit.depths[-1])
        members = groups(depths, depths.argsort(kind="stable"))
        places = numpy.empty_like(depths)
        for slots in members:
            places[slots] = numpy.arange(len(slots))
        # A read is one side of one edge.
        owners = numpy.tile(
            numpy.arange(circuit.first_node, circuit.slots).repeat(numpy.diff(circuit.starts)), 2
        )
        read = circuit.edges.T.ravel()
        by_reader = groups(depths[owners], depths[owners].argsort(kind="stable"))
        by_source = groups(depths[read], numpy.lexsort((depths[owners], depths[read])))
        self.slots, self.levels = circuit.slots, list[_Level]()
        for slots, own, handed in zip(members, by_reader, by_source, strict=True):
            readers, lengths = numpy.unique(depths[owners[handed]], return_counts=True)
            order = depths[read[own]].argsort(kind="stable").argsort()
            arrays = slots, places[owners[own[: len(own) // 2]]], read[own].reshape(2, -1), order
            indexes = [tensor(array) for array in (*arrays, places[read[handed]])]
            self.levels.append(_Level(len(slots), *indexes, readers.tolist(), lengths.tolist()))  # type: ignore[call-arg, arg-type]

    def log_totals(
        self,
        layout: Layout,
        inputs: Tensor,
        gates: Tensor,
        labels: Tensor | None = None,
        tilts: Tensor | None = None,
    ) -> Tensor:
        """A value is `factor * exp(scale)`. Only the factor has a gradient, which is right at 0 too."""
        largest = log(torch.finfo(inputs.dtype).max) - 10
        factors, scales = _leaves(layout, inputs, gates)
        if labels is not None:
            agrees = _on_leaves(_agreeing(layout, labels), len(factors), True)
            factors, scales = factors * agrees, scales.masked_fill(~agrees, LOWEST_EXPONENT)
        if tilts is not None:
            factors = factors * (1 + _on_leaves(torch.stack([tilts, tilts * 0], -1), len(factors), 0))
        known, pieces = scales.new_empty(self.slots, len(inputs)), [list[Tensor]() for _ in self.levels]
        for level, own in zip(self.levels, pieces, strict=True):
            if own:
                a, b = torch.cat(own).index_select(0, level.order).chunk(2)
                terms, sizes = a * b, known[level.operands].sum(0).clamp_(min=LOWEST_EXPONENT)
                scales = _largest(level, sizes.masked_fill(terms == 0, -inf))
                scales = torch.where(scales > -inf, scales, _largest(level, sizes))
                terms = terms * (sizes - scales[level.owners]).clamp_(max=largest).exp_()
                factors = terms.new_zeros(scales.shape).index_add(0, level.owners, terms)
                own.clear()
            excess = torch.where(factors == 0, 1, factors.detach())
            factors, known[level.slots] = factors / excess, scales + excess.log()
            handed = factors.index_select(0, level.handed).split(level.lengths) if level.lengths else ()
            for reader, piece in zip(level.readers, handed, strict=True):
                pieces[reader].append(piece)
        is_zero = factors[0] == 0
        return (torch.where(is_zero, 1, factors[0]).log() + known[-1]).masked_fill(is_zero, -inf)

    def marginals(self, layout: Layout, inputs: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
        is_learned = torch.is_grad_enabled() and inputs.requires_grad
        with torch.inference_mode(False), torch.enable_grad():
            tilts = torch.zeros(inputs.shape, dtype=torch.float64, device=inputs.device, requires_grad=True)
            with torch.set_grad_enabled(is_learned):  # `detach` would drop a tangent too
                inputs = inputs.clone()
            totals = self.log_totals(layout, inputs, gates.clone(), None, tilts)
            (found,) = torch.autograd.grad(totals.sum(), tilts, create_graph=is_learned)
        found = found.to(inputs.dtype)
        return totals.detach(), found - (found.detach() - 1).clamp(min=0)

    def choices(self, layout: Layout, inputs: Tensor, gates: Tensor, draws: bool) -> tuple[Tensor, Tensor]:
        """Each variable's value in the best world, or in one drawn by Gumbel's trick."""
        factors, scales = _leaves(layout, inputs.detach(), gates)
        logs, picks = scales.new_empty(self.slots, len(inputs)), []
        logs[: len(scales)] = scales + factors.log()
        for level in self.levels[1:]:
            terms = logs[level.operands].sum(0)
            logs[level.slots] = peaks = _largest(level, terms)
            if draws:
                shares = (terms - peaks[level.owners]).nan_to_num(-inf, neginf=-inf).exp()
                logs[level.slots] += torch.zeros_like(peaks).index_add_(0, level.owners, shares).log()
                terms = terms - torch.empty_like(terms).exponential_().clamp_(min=1e-300).log()
                peaks = _largest(level, terms)
            edges = torch.arange(len(terms), device=terms.device)[:, None]
            picks.append(_largest(level, torch.where(terms == peaks[level.owners], edges, 0)))
        reached = torch.zeros_like(logs, dtype=torch.long)
        reached[-1] = 1
        for level, pick in zip(self.levels[:0:-1], picks[::-1], strict=True):
            for operands in level.operands:
                reached.scatter_reduce_(0, operands[pick], reached[level.slots], "amax")
        atoms = reached[leaf(0) : leaf(layout.atoms) : 2].t()
        return logs[-1], values_of(layout, atoms)


def _largest(level: _Level, terms: Tensor) -> Tensor:
    owners = level.owners[:, None].expand_as(terms)
    return terms.new_empty(level.size, terms.shape[1]).scatter_reduce_(
        0, owners, terms, "amax", include_self=False
    )


def _agreeing(layout: Layout, labels: Tensor) -> Tensor:
    """Whether each atom may be true, and whether it may be false."""
    parts = [labels.new_zeros((len(labels), 0, 2), dtype=torch.bool)]
    for each, own in zip(layout.segments, labels.split(layout.counts or 1, 1), strict=False):
        values = [[at, at] for at in range(each.width)] if each.form is Form.SOFTMAX else [[1, 0]]
        own = own[:, :, None, None]
        parts.append(((own == labels.new_tensor(values)) | (own == UNKNOWN)).flatten(1, 2))
    return torch.cat(parts, 1)


def _on_leaves(sides: Tensor, slots: int, otherwise: float) -> Tensor:
    """From [rows, atoms, 2] to [slots, rows]."""
    return pad(sides.flatten(1), (leaf(0), slots - leaf(sides.shape[1])), value=otherwise).t()


def _leaves(layout: Layout, inputs: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
    """Factors and scales, each [slots, rows]."""
    inputs = inputs.double()
    constants = inputs.new_tensor([0, 1]).expand(len(inputs), 2)
    factors, scales = [constants], [(1 - constants) * LOWEST_EXPONENT]
    for each, part in by_variable(layout, inputs):
        if each.form is Form.TRUTHS:
            factors.append(torch.stack([part, 1 - part], -1).flatten(1))
            scales.append(torch.zeros_like(factors[-1]))
            continue
        if each.form is Form.SOFTMAX:
            sides = [part.log_softmax(-1)] * 2
        else:
            sides = [logsigmoid(part), logsigmoid(-part)]
        logs = torch.stack(sides, -1).flatten(1)
        is_possible, plain = logs > -inf, logs.detach()
        factors.append((logs - torch.where(is_possible, plain, 0)).exp())
        scales.append(torch.where(is_possible, plain.clamp(min=-LARGEST_GAP), LOWEST_EXPONENT))
    crisp = torch.stack([gates, ~gates], -1).flatten(1).double()
    return torch.cat([*factors, crisp], 1).t(), torch.cat([*scales, (1 - crisp) * LOWEST_EXPONENT], 1).t()
