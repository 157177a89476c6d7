"""The native kernel of a circuit. Rows lie in vector lanes, and the circuit is data, so one serves them all.

For each block of rows it fills the leaves, goes up through the nodes, and if the job needs it down again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from itertools import count
from math import inf
from typing import NamedTuple

from ..loops.assembly import Register, literal
from ..loops.stages import Stop
from ..loops.writing import Writer, held
from ..truth.scalars import Operand, Scalar, Type, greater, lesser, where
from .circuit import ONE, UNKNOWN, ZERO, Form, leaf
from .numbers import NOUGHT, UNIT, Best, Dual, Number, Plain, Wide

# Below this logarithm of the total, what has underflowed in plain numbers could show in a marginal.
LEAST_PLAIN = -400.0
_LARGEST = {"f32": 3e38, "f64": 1e308}


class Job(Enum):
    """What a kernel writes besides each row's logarithm of the total."""

    COUNT = auto()  # nothing
    GRADIENT = auto()  # its derivative by each column
    MARGINALS = auto()
    COVARIANCE = auto()  # the derivative of the marginals, weighted by `given`
    MODE = auto()  # each variable's value
    SAMPLE = auto()  # the same, with a seed for each row in `given`


class Variant(NamedTuple):
    job: Job
    is_wide: bool
    type: Type
    forms: frozenset[Form]
    lanes: int
    has_labels: bool  # in `given`, for each variable. Only the worlds that agree with them count.

    @property
    def numbers(self) -> Plain:
        base = Best() if self.job is Job.MODE else Wide() if self.is_wide else Plain()
        return Dual(base) if self.job is Job.COVARIANCE else base


POINTERS = ("inputs", "gates", "given", "totals", "outputs", "segments", "starts", "edges")
SCRATCH = ("values", "adjoints", "columns", "extras", "priors")
SIZES = ("first_row", "end_row", "atoms", "gates", "variables", "segments", "first_node", "slots")


class _Variable(NamedTuple):
    number: Scalar
    column: Scalar
    width: Scalar


def kernel_text(variant: Variant) -> str:
    return _Kernel(variant).out.text("define i64 @NAME(ptr %row, ptr %frame, ptr %bases)")


class _Kernel(Writer):
    def __init__(self, variant: Variant) -> None:
        super().__init__()
        self._job, _, self._type, self._forms, self._lanes, has_labels = variant
        self._numbers = numbers = variant.numbers
        self._base = numbers.base if isinstance(numbers, Dual) else numbers
        row, places = Register("%row", "ptr"), count()
        self._at = {name: self.load(row, next(places), "ptr").detail for name in (*POINTERS, *SCRATCH)}
        self._size = size = {name: self.load(row, next(places), "int") for name in SIZES}
        self._put("values", ZERO, numbers.of(NOUGHT))
        self._put("values", ONE, numbers.of(UNIT))
        with self.loop(size["first_row"], size["end_row"], self._lanes) as self._first:
            (self._live,) = self.fixed([lesser(size["end_row"] - self._first, self._lanes)])
            self._fill_leaves()
            if has_labels:
                self._read("given", size["variables"], "int", "extras")
                self._observe("values", "priors", "values")
            self._go_up()
            total = self._get("values", size["slots"] - 1)
            (log_total,) = self.fixed([numbers.log(total)])
            if type(self._base) is Plain:
                with self.when(log_total < LEAST_PLAIN):
                    self.out.line(f"ret i64 {Stop.NEAR_ZERO.value}\nafter.stop:")
            self._put("columns", 0, (log_total,))
            self._write("totals", 1, "f64")
            if self._job in (Job.MODE, Job.SAMPLE):
                self._walk_down()
                self._write_choices()
            elif self._job is not Job.COUNT:
                self._go_down(total)
                if has_labels:
                    self._observe("priors", "values", "adjoints")
                self._write_derivatives(where(log_total > -inf, UNIT, NOUGHT))
        self.out.line("ret i64 0")

    def _get(self, area: str, slot: Operand) -> Number:
        width, lanes = self._numbers.width, self._lanes
        return tuple(
            self.load(self._at[area], (slot * width + at) * lanes, "f64", lanes) for at in range(width)
        )

    def _float(self, area: str, slot: Operand = 0) -> Scalar:
        return self.load(self._at[area], slot * self._lanes, "f64", self._lanes)

    def _put(self, area: str, slot: Operand, value: Number) -> None:
        for at, part in enumerate(self.fixed(value)):
            self.store(self._at[area], (slot * len(value) + at) * self._lanes, part, self._lanes)

    def _local(self, start: Number) -> str:
        """An area with one slot, which stays in registers."""
        name = f"local {len(self._at)}"
        self._at[name] = self.out.variable(literal(0, "f64", self._lanes * len(start)))
        self._put(name, 0, start)
        return name

    def _read(self, source: str, columns: Operand, type: str, area: str = "columns") -> None:
        """Turns a block's rows into lanes. Spare lanes repeat the last row."""
        with self.loop(0, columns) as column:
            vector = literal(0, "f32" if type == "f32" else "f64", self._lanes)
            for lane in range(self._lanes):
                row = self._first + lesser(self._live - 1, lane)
                value = self.load(self._at[source], row * columns + column, type)
                value = value.to("f64") if value.type == "int" else value
                vector = self.out.new(
                    f"insertelement {vector}, {self.register(value)}, i64 {lane}", *vector[1:]
                )
            self._put(area, column, (held(vector).to("f64"),))

    def _write(self, target: str, columns: Operand, type: Type) -> None:
        with self.loop(0, self._live) as lane, self.loop(0, columns) as column:
            value = self.load(self._at["columns"], column * self._lanes + lane, "f64")
            value = held(self.out.convert("fptosi", value.detail, "int")) if type == "int" else value.to(type)
            self.store(self._at[target], (self._first + lane) * columns + column, value)

    def _variables(self) -> Iterator[tuple[Form, _Variable]]:
        """A loop over the variables, whose body the caller writes once for each form."""
        with self.loop(0, self._size["segments"]) as segment:
            form, width, length, column, first = (
                self.load(self._at["segments"], segment * 5 + at, "int") for at in range(5)
            )
            for each in sorted(self._forms):
                with self.when(form.equals(each)), self.loop(0, length) as at:
                    yield each, _Variable(*self.fixed([first + at, column + at * width, width]))

    @contextmanager
    def _members(self, variable: _Variable) -> Iterator[Scalar]:
        with self.loop(variable.column, variable.column + variable.width) as column:
            yield column

    def _fill_leaves(self) -> None:
        base, atoms, gates = self._base, self._size["atoms"], self._size["gates"]
        self._read("gates", gates, "byte")
        with self.loop(0, gates) as gate:
            is_open = self._float("columns", gate) > 0
            for holds in (True, False):
                sides = (
                    self._numbers.of(UNIT if holds else NOUGHT),
                    self._numbers.of(NOUGHT if holds else UNIT),
                )
                value = tuple(where(is_open, a, b) for a, b in zip(*sides, strict=True))
                self._put("values", leaf(atoms + gate, holds), value)
        self._read("inputs", atoms, self._type)
        if self._job is Job.COVARIANCE:
            self._read("given", atoms, self._type, "extras")
        for form, variable in self._variables():
            if form is Form.SOFTMAX:
                self._fill_softmax(variable)
                continue
            given = self._float("columns", variable.column)
            true, false = (
                (base.of(given), base.of(1 - given)) if form is Form.TRUTHS else self._sigmoid(given)
            )
            self._put("values", leaf(variable.column), self._tilted(true, variable.column))
            self._put("values", leaf(variable.column, False), self._constant(false))

    def _sigmoid(self, logit: Scalar) -> tuple[Number, Number]:
        base = self._base
        if isinstance(base, Best):
            return (lesser(logit, 0),), (lesser(-logit, 0),)
        odds = self.fixed(base.exp(-Scalar("fabs", "f64", logit)))
        likelier = self.fixed(base.of(1 / (1 + base.as_float(odds))))
        pairs = list(zip(likelier, base.times(odds, likelier), strict=True))
        return tuple(where(logit > 0, a, b) for a, b in pairs), tuple(
            where(logit > 0, b, a) for a, b in pairs
        )

    def _fill_softmax(self, variable: _Variable) -> None:
        base, peak, total = self._base, self._local((NOUGHT - inf,)), self._local((NOUGHT,))
        with self._members(variable) as column:
            self._put(peak, 0, (greater(self._float("columns", column), self._float(peak)),))
        with self._members(variable) as column:
            gap = self._float("columns", column) - self._float(peak)
            power = (gap,) if isinstance(base, Best) else self.fixed(base.exp(gap))
            self._put("values", leaf(column), self._tilted(power, column))
            self._put(total, 0, (self._float(total) + base.as_float(power),))
        if not isinstance(base, Best):
            share = self.fixed(self._numbers.of(1 / self._float(total)))
            with self._members(variable) as column:
                self._put(
                    "values", leaf(column), self._numbers.times(self._get("values", leaf(column)), share)
                )

    def _observe(self, source: str, copy: str, masked: str) -> None:
        """Copies the atoms' leaves, and then clears those that go against a label."""
        for form, variable in self._variables():
            label = self._float("extras", variable.number)
            with self._members(variable) as column:
                sides = [(leaf(column), UNIT), (leaf(column, False), NOUGHT)]
                for slot, value in (
                    [(leaf(column), column - variable.column)] if form is Form.SOFTMAX else sides
                ):
                    self._put(copy, slot, self._get(source, slot))
                    pairs = zip(self._get(masked, slot), self._numbers.of(NOUGHT), strict=True)
                    agrees = label.equals(UNKNOWN) | label.equals(value)
                    self._put(masked, slot, tuple(where(agrees, *pair) for pair in pairs))

    def _constant(self, value: Number) -> Number:
        return self._numbers.constant(value) if isinstance(self._numbers, Dual) else value

    def _tilted(self, value: Number, column: Scalar) -> Number:
        """The marginals, weighted by the tilts, are the slope of log total as atoms grow by their tilts."""
        if self._job is not Job.COVARIANCE:
            return value
        value = self.fixed(value)
        return (*value, *self._base.times(value, self._base.of(self._float("extras", column))))

    @contextmanager
    def _edges(self, slot: Scalar) -> Iterator[tuple[Scalar, Scalar]]:
        node = slot - self._size["first_node"]
        start, end = (self.load(self._at["starts"], node + at, "i32") for at in range(2))
        with self.loop(start, end) as edge:
            yield (
                self.load(self._at["edges"], edge * 2, "i32"),
                self.load(self._at["edges"], edge * 2 + 1, "i32"),
            )

    def _add_edge(self, total: str, a: Scalar, b: Scalar) -> Number:
        product = self._numbers.times(self._get("values", a), self._get("values", b))
        value = self.fixed(self._numbers.plus(self._get(total, 0), product))
        self._put(total, 0, value)
        return value

    def _go_up(self) -> None:
        with self.loop(self._size["first_node"], self._size["slots"]) as slot:
            total = self._local(self._numbers.of(NOUGHT))
            with self._edges(slot) as (a, b):
                self._add_edge(total, a, b)
            self._put("values", slot, self._numbers.tidy(self._get(total, 0)))

    @contextmanager
    def _downwards(self, nothing: Number, root: Number) -> Iterator[Scalar]:
        slots = self._size["slots"]
        with self.loop(0, slots) as slot:
            self._put("adjoints", slot, nothing)
        self._put("adjoints", slots - 1, root)
        with self.loop(0, slots - self._size["first_node"]) as step:
            yield self.fixed([slots - 1 - step])[0]

    def _go_down(self, total: Number) -> None:
        """Each slot gets the derivative of log total by its value."""
        numbers = self._numbers
        with self._downwards(self.fixed(numbers.of(NOUGHT)), numbers.over(numbers.of(UNIT), total)) as slot:
            own = self.fixed(numbers.tidy(self._get("adjoints", slot)))
            with self._edges(slot) as (a, b):
                for one, other in ((a, b), (b, a)):
                    more = numbers.times(own, self._get("values", other))
                    self._put("adjoints", one, numbers.plus(self._get("adjoints", one), more))

    def _write_derivatives(self, is_possible: Scalar) -> None:
        numbers, base = self._numbers, self._base

        def marginal(slot: Scalar) -> Scalar:
            return numbers.as_float(numbers.times(self._get("adjoints", slot), self._get("values", slot)))

        def prior(slot: Scalar) -> Scalar:
            return base.as_float(self._get("values", slot)[: base.width])

        for form, variable in self._variables():
            with self._members(variable) as column:
                true, false = leaf(column), leaf(column, False)
                if self._job is Job.MARGINALS:
                    value = lesser(marginal(true), 1)
                elif form is Form.SIGMOID:
                    value = marginal(true) * prior(false) - marginal(false) * prior(true)
                elif form is Form.SOFTMAX:
                    value = marginal(true) - prior(true) * (is_possible if self._job is Job.GRADIENT else 0)
                else:
                    slope = numbers.times(self._get("adjoints", true), self._tilted(base.of(UNIT), column))
                    value = numbers.as_float(slope) - numbers.as_float(self._get("adjoints", false))
                    value = greater(lesser(value, _LARGEST[self._type]), -_LARGEST[self._type])
                self._put("columns", column, (value,))
        self._write("outputs", self._size["atoms"], self._type)

    def _walk_down(self) -> None:
        """A slot's adjoint is 1 if the chosen world's path goes through it."""
        if self._job is Job.SAMPLE:
            self._read("given", 1, "int", "extras")
        with self._downwards((NOUGHT,), (UNIT,)) as slot:
            is_reached = self._float("adjoints", slot)
            with self.when(is_reached > 0):
                whole, total = self._get("values", slot), self._local(self._numbers.of(NOUGHT))
                is_open = self._local((is_reached,))
                draw = self._draw(slot) if self._job is Job.SAMPLE else None
                with self._edges(slot) as (a, b):
                    so_far = self._add_edge(total, a, b)
                    if draw is None:
                        suffices = so_far[0] >= whole[0]
                    else:
                        suffices = self._numbers.as_float(self._numbers.over(so_far, whole)) > draw
                    was_open = self._float(is_open)
                    (is_taken,) = self.fixed([where(suffices, was_open, 0)])
                    self._put(is_open, 0, (was_open - is_taken,))
                    for operand in (a, b):
                        self._put("adjoints", operand, (greater(self._float("adjoints", operand), is_taken),))

    def _draw(self, slot: Scalar) -> Scalar:
        """Uniform in [0, 1): the output number `slot` of SplitMix64, from each row's seed."""
        out = self.out
        seeds = out.convert("fptoui", self._float("extras", 0).detail, "int")
        bits = self.register(held(seeds) + slot * (0x9E3779B97F4A7C15 - 2**64))
        for shift, factor in ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1)):
            bits = out.binary("mul", out.binary("xor", bits, out.binary("lshr", bits, shift)), factor)
        return self.fixed([held(out.binary("lshr", bits, 11)).to("f64") * 2.0**-53])[0]

    def _write_choices(self) -> None:
        for form, variable in self._variables():
            choice = self._local((NOUGHT,))
            with self._members(variable) as column:
                label = (column - variable.column).to("f64") if form is Form.SOFTMAX else UNIT
                picked = self._float("adjoints", leaf(column)) * label
                self._put(choice, 0, (self._float(choice) + picked,))
            self._put("columns", variable.number, (self._float(choice),))
        self._write("outputs", self._size["variables"], "int")
