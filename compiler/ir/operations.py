"""The primitives that only torch evaluates. Those that loops can evaluate too are in `runtime/truth`."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...runtime.data import batches, calls, checks, demands, values
from ...runtime.execute import pieces, ranks, reductions
from ...runtime.joins import equations, lists, ranges, relations, sampling, traced
from ...runtime.tensors import indexing, keys
from ...runtime.tensors.memo import Memo, Unchanged
from ...runtime.truth import edges, moves
from ...runtime.truth.primitives import Primitive, Trait
from ..circuits import blueprint


def _of(function: Callable[..., Any], traits: Trait = Trait.NONE, terms: int = 0) -> Primitive:
    return Primitive(function.__name__, function, traits=traits, terms=terms)


# Bindings
DOMAIN_SIZE = _of(checks.domain_size, Trait.STABLE)
AXIS_SIZE = _of(checks.axis_size, Trait.STABLE)
INDIVIDUALS = Primitive("individuals", lambda domain, _checked_size: domain)
CONSTANT = _of(checks.constant)
SCALAR = _of(checks.scalar)
CHECK_TABLE = _of(checks.check_table)
CHECK_ROW_NUMBERS = _of(checks.check_row_numbers)
AS_FLOATS = _of(checks.as_floats)
CHECK_TRUTHS = _of(checks.check_truths)
ADMIT_USED = _of(checks.admit_used)
TRUTH_TYPE = _of(checks.truth_type)
AS_BOOLS = Primitive("as_bools", Tensor.bool)
STATEMENT_WEIGHTS = _of(checks.statement_weights)
AXIOM_WEIGHTS = _of(checks.axiom_weights)
CHECK_WEIGHTS = _of(checks.check_weights)

# Terms
FLOAT_TYPE = _of(values.float_type)
CAST_FLOATS = _of(values.cast_floats)
FIELD = _of(values.field)
DETACH_TERM = _of(values.detach)
ON_ROWS = _of(values.on_rows)
INTEGERS = _of(values.integers, terms=1)
WHOLE_NUMBERS = _of(values.whole_numbers, terms=1)
WITHIN = _of(values.within)
ARITHMETIC = _of(values.arithmetic, terms=2)
COMPONENT = _of(values.component, terms=2)
COMPARE = _of(values.compare, terms=2)
SHIELD = _of(values.shield, terms=2)
NEGATIVE_DISTANCE = _of(values.negative_distance, terms=2)

# Relations, lists and calls
LISTED = _of(relations.listed)
READ_RELATION = _of(relations.RelationReader.read, Trait.STABLE | Trait.DYNAMIC)
COLUMN = _of(relations.column)
PARTNERS_IN_COLUMN = _of(relations.partners_in_column, Trait.DYNAMIC)
TABLE_SIZE = _of(relations.table_size)
ALIGNED_LENGTH = _of(relations.aligned_length)
UNION = _of(relations.union)
FIND = Primitive("find", relations.find, scratch=3)
BLOCK = _of(relations.block)
PASSING = _of(lists.passing, Trait.DYNAMIC)
KEYS = _of(lists.keys)
EQUAL_PARTNERS = _of(lists.equal_partners, Trait.DYNAMIC)
PARTNERS_IN_RANGE = _of(ranges.partners_in_range, Trait.DYNAMIC)
GROUPING = _of(lists.grouping, Trait.DYNAMIC)
RUNS = _of(lists.runs, Trait.DYNAMIC)
EXTENDING = _of(lists.extending, Trait.DYNAMIC)
PROBE = _of(ranges.probe, Trait.CHECKS)
DISTINCT = _of(keys.distinct, Trait.DYNAMIC)
MATCHING = _of(lists.matching, Trait.DYNAMIC)
UNCHANGED = Primitive("unchanged", Unchanged.read, traits=Trait.STABLE | Trait.DYNAMIC)
UNRAVEL = _of(indexing.unravel)
CROSSING = _of(lists.crossing)
SOLVE = _of(equations.solve, Trait.DYNAMIC)
SAMPLING = _of(sampling.sampling, Trait.RANDOM | Trait.DYNAMIC)
HAS_ROWS = _of(checks.has_rows)
SAMPLE_OF_PIECES = _of(sampling.sample_of_pieces, Trait.RANDOM | Trait.DYNAMIC)
DEMAND = _of(demands.demand, Trait.DYNAMIC)
MAKE_ROOM = _of(demands.make_room)
KNOWN = _of(demands.Known, Trait.DYNAMIC)
KNOWN_COLUMN = _of(demands.KnownColumn)
PLACE_AMONG = Primitive("place_among", demands.Known.find, scratch=3)
PLACES_AMONG = _of(demands.places_among)
PICKED = _of(batches.Picked)
EXTEND = _of(calls.extend)
ROW_COUNT = _of(calls.length)
LENGTH = Primitive("length", len)
LAST_SIZE = Primitive("last_size", lambda tensor: tensor.shape[-1])

# The same in a traced graph
TUPLES_OF = _of(traced.tuples_of)
LOOK_UP = _of(traced.look_up)
FIRST_OCCURRENCES = _of(traced.first_occurrences)
LENGTH_WITHOUT_REPEATS = _of(traced.length_without_repeats)
BROADCAST_SIZES = Primitive("broadcast_sizes", lambda *indexes: indexing.common_shape(indexes))
MEMBERS = _of(traced.members)

# Axes
MERGE_AXES = _of(indexing.merge_axes)
SPLIT_AXIS = _of(indexing.split_axis)
SELECT = _of(indexing.select)
EXPAND = _of(indexing.expand)
SCATTER = _of(indexing.scatter)
SPLIT_ROWS = _of(indexing.split_rows)
SUM_OVER = Primitive("sum_over", torch.sum)

# Pieces
PIECES = _of(pieces.Pieces, Trait.DYNAMIC | Trait.OPAQUE)
WINDOW_LENGTH = Primitive("window_length", lambda window: window.stop - window.start)
ROWS_IN = _of(pieces.rows_in)
NARROWED = _of(pieces.narrowed)
MERGED_PIECES = _of(pieces.merged_pieces)
SUMMED_PIECES = _of(pieces.summed_pieces)
PLACED_PIECES = _of(pieces.placed_pieces)
LEAST_OF_PIECES = _of(pieces.least_of_pieces)
SLICE = Primitive("slice", partial(slice, 0))

# Blueprints
BLUEPRINT = _of(blueprint.Blueprint)
COUNT_INSTANCES = _of(blueprint.count_instances)
NUMBERED = _of(blueprint.numbered)
AFTER = _of(blueprint.after)
JOINED_GATES = _of(blueprint.joined_gates)
FLATTENED = Primitive("flattened", Tensor.flatten)
LEAVES_RANGE = Primitive(
    "leaves_range", lambda index, bound: bound is not None and bool(((index < 0) | (index >= bound)).any())
)
INTO_RANGE = Primitive(
    "into_range", lambda index, bound: index if bound is None else index.clamp(0, bound - 1)
)
CALL_IF = Primitive("call_if", lambda is_due, function: function() if is_due else None)
THEN = Primitive("then", lambda _checked_first, value: value)

# Whole calls
CHECK_WORK = _of(reductions.check_work, Trait.CHECKS)
ANSWER_FITS = _of(checks.answer_fits, Trait.CHECKS)
KEPT = Primitive("kept", Memo.run)
RUN_REGION = Primitive("run_region", lambda region, *values: region.run(*values), traits=Trait.OPAQUE)
# A result may be a kept tensor, the user's own, or one that is saved for the backward pass.
OWNED = _of(indexing.owned, Trait.OPAQUE)
ACROSS_RANKS = _of(ranks.across_ranks)
HELD_AT_EDGES = _of(edges.held_at_edges)
WITH_EDGES = _of(edges.with_edges)
MOVED_TABLE = _of(moves.moved_table)
