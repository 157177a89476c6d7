"""Ready groundings: the neural tensor network, a multilayer perceptron and embeddings."""

from collections.abc import Sequence
from itertools import accumulate, combinations, pairwise
from math import prod

import torch
from torch import Tensor, nn
from torch.nn import functional

from fol.errors import BindingError, OptionError

from .tensors.reading import is_traced


def _require_positive(owner: str, **sizes: int | Sequence[int] | None) -> None:
    for name, size in sizes.items():
        if size is not None and any(n < 1 for n in ([size] if isinstance(size, int) else size)):
            raise OptionError(f"{owner}: `{name}` must be at least 1, but is {size}")


def _side_by_side(owner: str, arguments: Sequence[Tensor], rows: int, width: int, like: Tensor) -> Tensor:
    """Each row's numbers from all the arguments, as `[rows, width]` in the dtype of `like`."""
    columns = [a.reshape(a.shape[0], prod(a.shape[1:])).to(like.dtype) for a in arguments]
    if sum(c.shape[1] for c in columns) != width or any(c.shape[0] != rows for c in columns):
        shapes = ", ".join(str(list(a.shape)) for a in arguments) or "none"
        raise BindingError(f"{owner} takes {rows} rows of {width} numbers in all, but got shapes {shapes}")
    return torch.cat(columns, dim=1) if columns else like.new_zeros(rows, 0)


def _require_indices(owner: str, index: Tensor, count: int) -> None:
    if index.is_floating_point() or index.dtype == torch.bool:
        raise BindingError(f"{owner} takes integer indices, but got {index.dtype}")
    if not is_traced() and bool(((index < 0) | (index >= count)).any()):
        low, high = int(index.min()), int(index.max())
        raise BindingError(f"{owner} takes indices from 0 to {count - 1}, but got {low} to {high}")


class TensorNetwork(nn.Module):
    """sigmoid(u · tanh(vᵀWv + Vv + b)): the predicate of Logic Tensor Networks.

    Gives truths, `[rows]` for one predicate or `[rows, members]` for a family, in which every member has
    its own W, V, b and u. With `logits=True` it leaves out the sigmoid: bind it as `fol.logits(network)`.

    The arguments of a call make up v. `categories` lists the sizes of its one-hot parts, which come
    first in v. Each is passed as an integer argument `[rows]`, and costs the same whatever its size. The
    other arguments follow in v, `features` numbers a row in all. `scale`, `[rows, len(categories)]`,
    replaces the ones of the one-hot parts, for example by a detector's confidence.

    Only the symmetric part of W affects the value, so only that is stored. `dense()` gives the
    parameters in the shapes of the formula.
    """

    upper: Tensor

    def __init__(
        self,
        features: int,
        members: int | None = None,
        *,
        categories: Sequence[int] = (),
        slices: int = 5,
        logits: bool = False,
    ) -> None:
        super().__init__()
        _require_positive("TensorNetwork", members=members, categories=categories, slices=slices)
        if features < (0 if categories else 1):
            raise OptionError(f"TensorNetwork: `features` must be at least 1, but is {features}")
        self.features, self.members, self.slices, self.logits = features, members, slices, logits
        self.categories = tuple(categories)
        units = (members or 1) * slices
        # A category's block has, for each value, a row per feature, one for W's diagonal and one for V.
        # The block of two categories has a row for each pair of values.
        self.block_sizes = [size * (features + 2) for size in categories]
        self.block_sizes += [first * second for first, second in combinations(categories, 2)]
        self.register_buffer("upper", torch.triu_indices(features, features), persistent=False)
        spread = 1 / (features + len(categories))
        self.quadratic = nn.Parameter(torch.randn(self.upper.shape[1], units) * spread / 2)
        self.linear = nn.Parameter(torch.randn(features, units) * spread**0.5)
        # Zeros, so that a pair of values that training never meets adds nothing.
        self.categorical = nn.Parameter(torch.zeros(sum(self.block_sizes), units)) if categories else None
        self.bias = nn.Parameter(torch.zeros(units))
        self.mix = nn.Parameter(torch.randn(slices, members or 1) * slices**-0.5)

    def forward(self, *arguments: Tensor, scale: Tensor | None = None) -> Tensor:
        indices = [a for a in arguments if self.categories and not a.is_floating_point()]
        numbers = [a for a in arguments if not self.categories or a.is_floating_point()]
        rows = arguments[0].shape[0]
        x = _side_by_side("TensorNetwork", numbers, rows, self.features, self.bias)
        first, second = self.upper
        products = x[:, first] * x[:, second] * (2 - (first == second).to(x.dtype))
        units = torch.addmm(torch.addmm(self.bias, x, self.linear), products, self.quadratic)
        if scale is not None and scale.shape != (rows, len(self.categories)):
            raise BindingError(
                f"TensorNetwork takes a scale of shape {[rows, len(self.categories)]}, "
                f"but got {list(scale.shape)}"
            )
        if self.categorical is not None:
            scale = x.new_ones(rows, len(self.categories)) if scale is None else scale.to(x.dtype)
            places, factors = self._categorical_terms(indices, scale, x)
            units = units + functional.embedding_bag(
                places, self.categorical, per_sample_weights=factors, mode="sum"
            )
        output = (units.tanh().view(rows, *self.mix.shape) * self.mix).sum(dim=1)
        output = output if self.members else output[:, 0]
        return output if self.logits else output.sigmoid()

    def _categorical_terms(self, indices: list[Tensor], scale: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of `categorical` that each input touches, and the factor of each."""
        if [i.shape for i in indices] != [(x.shape[0],)] * len(self.categories):
            raise BindingError(
                f"TensorNetwork takes {len(self.categories)} integer arguments of shape [{len(x)}], one per "
                f"category, but got shapes {[list(i.shape) for i in indices]}"
            )
        for index, size in zip(indices, self.categories, strict=True):
            _require_indices("TensorNetwork", index, size)
        columns, scales = [i.long()[:, None] for i in indices], scale.split(1, dim=1)
        starts = accumulate(self.block_sizes, initial=0)
        within = torch.arange(self.features + 2, device=x.device)
        places = [next(starts) + column * len(within) + within for column in columns]
        factors = [part for s in scales for part in (2 * s * x, s * s, s)]
        for a, b in combinations(range(len(columns)), 2):
            places.append(next(starts) + columns[a] * self.categories[b] + columns[b])
            factors.append(2 * scales[a] * scales[b])
        return torch.cat(places, dim=1), torch.cat(factors, dim=1)

    @torch.no_grad()
    def dense(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Copies of W `[m, k, n, n]`, V `[m, k, n]`, b `[m, k]` and u `[m, k]`: m members, k slices."""
        ends = list(accumulate(self.categories, initial=0))
        parts, start, units = [slice(*bounds) for bounds in pairwise(ends)], ends[-1], len(self.bias)
        n = start + self.features
        w, v = self.bias.new_zeros(n, n, units), self.bias.new_zeros(n, units)
        w[start + self.upper[0], start + self.upper[1]], v[start:] = self.quadratic, self.linear
        blocks = iter(() if self.categorical is None else self.categorical.split(self.block_sizes))
        for part in parts:
            block = next(blocks).view(-1, self.features + 2, units)
            diagonal = torch.arange(part.start, part.stop)
            w[part, start:], w[diagonal, diagonal], v[part] = block[:, :-2], block[:, -2], block[:, -1]
        for first, second in combinations(parts, 2):
            w[first, second] = next(blocks).view_as(w[first, second])
        w = w.permute(2, 0, 1)
        w, v, b, u = (
            t.unflatten(0, self.mix.shape).transpose(0, 1).clone(memory_format=torch.contiguous_format)
            for t in (w + w.triu(1).mT, v.T, self.bias, self.mix.flatten())
        )
        return w, v, b, u


class MLP(nn.Module):
    """A multilayer perceptron on its arguments side by side, `features` numbers a row in all.

    Gives truths, `[rows]` for one predicate or `[rows, members]` for a family. With `logits=True` it
    leaves out the sigmoid: bind it as `fol.logits(network)`, or bare as the grounding of a function.
    `hidden=()` makes it linear.
    """

    def __init__(
        self,
        features: int,
        members: int | None = None,
        *,
        hidden: Sequence[int] = (64, 64),
        activation: type[nn.Module] = nn.ReLU,
        dropout: float = 0.0,
        logits: bool = False,
    ) -> None:
        super().__init__()
        _require_positive("MLP", features=features, members=members, hidden=hidden)
        self.features, self.members, self.logits = features, members, logits
        widths = [features, *hidden]
        self.hidden = nn.Sequential()
        for width_in, width_out in pairwise(widths):
            self.hidden.extend([nn.Linear(width_in, width_out), activation(), nn.Dropout(dropout)])
        self.output = nn.Linear(widths[-1], members or 1)

    def forward(self, *arguments: Tensor) -> Tensor:
        x = _side_by_side("MLP", arguments, arguments[0].shape[0], self.features, self.output.weight)
        output: Tensor = self.output(self.hidden(x))
        output = output if self.members else output[:, 0]
        return output if self.logits else output.sigmoid()


class Embedding(nn.Module):
    """A learned vector for each of `count` individuals: row numbers `[rows]` give `[rows, size]`.

    It gives neither truths nor logits, and grounds a function: `Smokes(vector(x))`. Its `weight`,
    `[count, size]`, can also be bound as a domain. The vectors start at a length of about 1.
    """

    def __init__(self, count: int, size: int) -> None:
        super().__init__()
        _require_positive("Embedding", count=count, size=size)
        self.weight = nn.Parameter(torch.randn(count, size) * size**-0.5)

    def forward(self, rows: Tensor) -> Tensor:
        _require_indices("Embedding", rows, len(self.weight))
        return functional.embedding(rows.long(), self.weight)
