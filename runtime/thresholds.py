"""The sizes at which one way of working starts to beat another. None of them changes a value."""

# Up to this many instances the number of operations decides the time, so a body is evaluated as it stands.
DIRECT_INSTANCES = 1 << 14
# Elements in a tile on a CPU: its few intermediates stay in the cache, and Python's share is negligible.
CACHE_TILE = 1 << 19
# Steps that a loop takes, and what setting up a contraction costs, in elements of a pointwise operation.
LOOP_GAIN, CONTRACTION_SETUP = 24, 1 << 20
# Multiply-adds that a matrix product does in the time of one element of a pointwise operation.
MATMUL_GAIN = 16
# Past this many elements a power is cheaper as products, with a backward pass of our own for a square.
POWER_BY_PRODUCTS = 1 << 15
# Past this many pairs, distances are found without the tensor of differences.
DISTANCE_TABLE = 1 << 14
# Past this many pairs, equal keys are found by sorting and not by comparing all.
MATCH_BY_SORTING = 1 << 16
# A relation in a join of several is cheaper as a mask once it has this many entries and this share of all.
DENSE_ENTRIES, DENSE_SHARE = 1 << 14, 0.1
# Up to this many combinations of labels, an equality with them is a mask and not a join.
MASKED_LABELS = 128
# A smaller budget than this still limits tiles, but would make pieces too small to get anywhere.
SMALLEST_ROOM = 1 << 20
# Past this many combinations, a guard that lets under this share pass is cheaper as a join than as a mask.
MASKED_COMBINATIONS, MASKED_SHARE = 1 << 22, 1 / 16
