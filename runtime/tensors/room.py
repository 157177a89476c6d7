"""Keeping a call within its memory budget.

Whatever can outgrow the inputs asks for room first. If there is none, the call goes on in pieces, each a
window on some variables and relations; a piece that finds no room is split again.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from math import prod
from typing import Any, NamedTuple, TypeVar
from weakref import ref

from torch import Tensor

from .indexing import Value, tensors

T = TypeVar("T")
# The names of the windows that a tensor's size grows with.
Windows = tuple[int, ...]
# What takes less than this share of the room is not followed.
NEGLIGIBLE = 2**-10


class Replan(Exception):
    """The call needs another program."""


class Finding(NamedTuple):
    """That few combinations pass the masks of a statement, or that many pass one of its equalities."""

    is_sparse: bool
    about: Hashable


class Found(Replan):
    """Its argument is the Finding."""


class Overflow(Replan):
    def __init__(self, window: int | None, needed: int, room: int) -> None:
        """Splitting that window helps most. It is None before there are any."""
        self.window, self.needed, self.room = window, needed, room


class Held(NamedTuple):
    storage: Callable[[], object]  # a weak reference
    size: int
    windows: Windows


class Room:
    """A context in which `ask` and `held` count bytes."""

    __slots__ = (
        "_token",
        "calls",
        "earlier",
        "entries",
        "is_piece",
        "lengths",
        "memos",
        "pairs",
        "peak",
        "saved",
        "size",
    )

    def __init__(self, size: int, lengths: Mapping[int, int] | None = None, is_piece: bool = False) -> None:
        """`lengths` are those of the windows that may be split. With None, the whole call may."""
        self.size, self.lengths, self.is_piece = size, lengths, is_piece
        self.entries: list[Held] = []
        self.memos: list[Any] = []  # that keep some of the entries
        self.calls: list[Any] = []  # of groundings
        self.earlier: Sequence[Any] = ()  # the calls of the plans that were given up
        self.saved = 0  # by networks, for their backward pass
        self.pairs = 0  # in the largest join
        self.peak = 0

    def __enter__(self) -> "Room":
        self._token = _ROOM.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _ROOM.reset(self._token)

    @property
    def used(self) -> int:
        return sum(entry.size for entry in self._live())

    def ask(self, size: int, windows: Windows) -> None:
        if size < NEGLIGIBLE * self.size or not self._can_shrink(windows):
            return
        entries = [Held(object, size, windows), *self._live()]
        needed = sum(entry.size for entry in entries)
        if needed > self.size:
            blamed = max(entries, key=lambda entry: entry.size).windows
            raise Overflow(next(self._splittable(blamed), None), needed, self.size)
        self.peak = max(self.peak, needed)

    def hold(self, value: Value, windows: Windows) -> None:
        for storage in (leaf.untyped_storage() for leaf in tensors(value)):
            if storage.nbytes() >= NEGLIGIBLE * self.size:
                self.entries.append(Held(ref(storage), storage.nbytes(), windows))

    def _live(self) -> Iterable[Held]:
        live = {id(storage): each for each in self.entries if (storage := each.storage()) is not None}
        return [entry for entry in live.values() if self._can_shrink(entry.windows)]

    def _can_shrink(self, windows: Windows) -> bool:
        return self.lengths is None or next(self._splittable(windows), None) is not None

    def _splittable(self, windows: Windows) -> Any:
        return (name for name in windows if (self.lengths or {}).get(name, 1) > 1)


_ROOM: ContextVar[Room | None] = ContextVar("room", default=None)
current_room = _ROOM.get


def ask(size: int, windows: Windows) -> None:
    if (room := _ROOM.get()) is not None:
        room.ask(size, windows)


def borrow(size: int) -> None:
    """Notes scratch memory that grows only as the inputs do, for `explain`."""
    if (room := _ROOM.get()) is not None and size >= NEGLIGIBLE * room.size:
        room.peak = max(room.peak, room.used + size)


def held(value: T, windows: Windows) -> T:
    """The value, which counts against the room for as long as it lives."""
    if (room := _ROOM.get()) is not None:
        room.hold(value, windows)
    return value


def ask_for_map(windows: Windows, rank: int, terms: int, scratch: int, *operands: Any) -> None:
    """For an operation on operands that broadcast. The first `terms` have `rank` axes, and then features."""
    sizes, each = [1] * rank, 1
    for at, operand in enumerate(operands):
        for leaf in tensors(operand) if at < terms or isinstance(operand, Tensor) else ():
            each = max(each, leaf.element_size() * prod(leaf.shape[rank:]))
            for dim, size in enumerate(reversed(leaf.shape[:rank])):
                sizes[dim] = size if size != 1 else sizes[dim]
    ask(prod(sizes) * each * scratch, windows)


def ask_for_gather(windows: Windows, source: Value, dim: int, *indexes: Tensor) -> None:
    rank = max(index.ndim for index in indexes)
    count = prod(map(max, zip(*[(1,) * (rank - each.ndim) + each.shape for each in indexes], strict=True)))
    rows = [
        leaf.element_size() * prod(leaf.shape[:dim]) * prod(leaf.shape[dim + len(indexes) :])
        for leaf in tensors(source)
    ]
    ask(count * sum(rows), windows)


def ask_for_results(windows: Windows, *sizes: int) -> None:
    """For an aggregation: its results, and the masses and sums beside them."""
    ask(16 * prod(sizes), windows)
