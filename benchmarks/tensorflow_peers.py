"""LTN for TensorFlow and KENN2, under `tf.function`, in a process of their own.

They need an environment of their own too, as LTN and LTNtorch both install a package named `ltn`. This
script prints its loss and first-call time, then for each number on its input the time of that many steps.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

os.environ.update(TF_USE_LEGACY_KERAS="1", TF_CPP_MIN_LOG_LEVEL="3")

import ltn
import numpy
import tensorflow as tf

Problem = tuple[Callable[[], Any], list[Any]]

ops = ltn.fuzzy_ops
both = ltn.Wrapper_Connective(ops.And_Prod(stable=False))
implies = ltn.Wrapper_Connective(ops.Implies_Reichenbach(stable=False))
mean = ops.Aggreg_pMeanError(p=2, stable=False)
forall = ltn.Wrapper_Quantifier(mean, semantics="forall")


def rules(zr: Any, zc: Any, r: Any, c: Any) -> Problem:
    """Batched by hand, which is this peer's fastest form too."""
    zr, zc, p = tf.Variable(zr), tf.Variable(zc), ltn.Variable("p", numpy.zeros(len(zr)))

    def loss() -> Any:
        a, b = tf.gather(tf.transpose(tf.sigmoid(zr)), r), tf.gather(tf.transpose(tf.sigmoid(-zc)), c)
        body = implies(ltn.core.Formula(a, ["k", "p"]), ltn.core.Formula(b, ["k", "p"]))
        return 1 - mean(forall(p, body).tensor)

    return loss, [zr, zc]


def transitivity(z: Any) -> Problem:
    over, z = [ltn.Variable(name, numpy.zeros(len(z))) for name in "xyz"], tf.Variable(z)

    def loss() -> Any:
        xy, yz, xz = (ltn.core.Formula(tf.sigmoid(z), list(pair)) for pair in ("xy", "yz", "xz"))
        return 1 - forall(over, implies(both(xy, yz), xz)).tensor

    return loss, [z]


def enhancer(zc: Any, zr: Any, pairs: Any, r: Any, end: Any, c: Any) -> Problem:
    from KENN2.parsers import relational_parser

    lines = [
        ",".join(f"{prefix}{at}" for at in range(table.shape[1])) for prefix, table in (("C", zc), ("R", zr))
    ]
    lines += ["", ">", *(f"_:nR{i}(x.y),nC{j}({'xy'[side]})" for i, side, j in zip(r, end, c, strict=True))]
    with TemporaryDirectory() as folder:
        (path := Path(folder, "knowledge")).write_text("\n".join(lines) + "\n")
        layer = relational_parser(path)
    zc, zr, pairs = tf.Variable(zc), tf.Variable(zr), pairs.astype("int32")

    def loss() -> Any:
        tables = layer(tf.identity(zc), tf.identity(zr), pairs[0, :, None], pairs[1, :, None])
        return sum(tf.reduce_mean(tf.square(table)) for table in tables)

    loss()
    return loss, [zc, zr, *layer.trainable_variables]


def main() -> None:
    loss, parameters = {"rules": rules, "transitivity": transitivity, "enhancer": enhancer}[sys.argv[1]](
        **numpy.load(sys.argv[2])
    )

    def step() -> Any:
        with tf.GradientTape() as tape:
            value = loss()
        return value, [tf.convert_to_tensor(part) for part in tape.gradient(value, parameters)]

    traced, start = tf.function(step), time.perf_counter()
    print(float(traced()[0]), time.perf_counter() - start, flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        for _ in range(int(line)):
            traced()[0].numpy()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
