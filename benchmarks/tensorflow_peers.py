"""LTN for TensorFlow and KENN2, under `tf.function`, in a process of their own.

They need an environment of their own too, as LTN and LTNtorch both install a package named `ltn`.
remote.py starts this script, and has the protocol.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

os.environ.update(TF_USE_LEGACY_KERAS="1", TF_CPP_MIN_LOG_LEVEL="3")

import ltn
import numpy
import tensorflow as tf

Problem = tuple[Callable[[], Any], list[Any]]

ops = ltn.fuzzy_ops
CONNECTIVES = {
    "product": (ops.And_Prod(stable=False), ops.Implies_Reichenbach(stable=False)),
    "lukasiewicz": (ops.And_Luk(), ops.Implies_Luk()),
    "godel": (ops.And_Min(), ops.Implies_KleeneDienes()),
}
DEFAULT_MEAN, HARMONIC_MEAN = ops.Aggreg_pMeanError(p=2, stable=False), ops.Aggreg_pMean(p=-1, stable=False)


def rules(logic: str, mean: Any, zr: Any, zc: Any, r: Any, c: Any) -> Problem:
    """Batched by hand, which is this peer's fastest form too."""
    zr, zc, p = tf.Variable(zr), tf.Variable(zc), ltn.Variable("p", numpy.zeros(len(zr)))
    _, implies = map(ltn.Wrapper_Connective, CONNECTIVES[logic])
    forall = ltn.Wrapper_Quantifier(mean, semantics="forall")

    def loss() -> Any:
        a, b = tf.gather(tf.transpose(tf.sigmoid(zr)), r), tf.gather(tf.transpose(tf.sigmoid(-zc)), c)
        body = implies(ltn.core.Formula(a, ["k", "p"]), ltn.core.Formula(b, ["k", "p"]))
        return 1 - mean(forall(p, body).tensor)

    return loss, [zr, zc]


def transitivity(logic: str, z: Any) -> Problem:
    over, z = [ltn.Variable(name, numpy.zeros(len(z))) for name in "xyz"], tf.Variable(z)
    both, implies = map(ltn.Wrapper_Connective, CONNECTIVES[logic])
    forall = ltn.Wrapper_Quantifier(DEFAULT_MEAN, semantics="forall")

    def loss() -> Any:
        truths = tf.sigmoid(z)
        xy, yz, xz = (ltn.core.Formula(truths, list(pair)) for pair in ("xy", "yz", "xz"))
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


PROBLEMS: dict[str, Callable[..., Problem]] = {
    "rules-product": partial(rules, "product", DEFAULT_MEAN),
    "rules-lukasiewicz": partial(rules, "lukasiewicz", HARMONIC_MEAN),
    **{f"transitivity-{logic}": partial(transitivity, logic) for logic in CONNECTIVES},
    "enhancer": enhancer,
}


def main() -> None:
    loss, parameters = PROBLEMS[sys.argv[1]](**numpy.load(sys.argv[2]))

    def step() -> Any:
        with tf.GradientTape() as tape:
            value = loss()
        return value, [tf.convert_to_tensor(part) for part in tape.gradient(value, parameters)]

    print("loaded", flush=True)
    if not sys.stdin.readline():
        return
    traced, start = tf.function(step, jit_compile=sys.argv[3] == "xla"), time.perf_counter()
    print(float(traced()[0]), time.perf_counter() - start, flush=True)
    for line in sys.stdin:
        start = time.perf_counter()
        for _ in range(int(line)):
            traced()[0].numpy()
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main()
