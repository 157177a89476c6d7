from dataclasses import dataclass

import fol
from fol.syntax import core
from fol.syntax.core import children, descendants, map_children

X, C = core.Variable("x", "Thing"), core.Constant("c")


@dataclass(frozen=True, slots=True)
class Foreign(core.Formula):
    numbers: tuple[float, ...]
    nothing: tuple[core.Term, ...]
    arguments: tuple[core.Term, ...]
    body: core.Formula


def formula(text):
    return fol.parse(text).axioms[0].formula


def test_children_come_in_field_order():
    node = formula("forall[max] x where G(x): P(x, c)")
    assert children(node) == [X, core.Atom("G", (X,)), core.Atom("P", (X, C))]
    assert children(formula("forall x: P(x)")) == [X, core.Atom("P", (X,))]
    assert children(core.Variable("x", "D", among=(0, 1))) == []


def test_descendants_are_in_pre_order():
    kinds = [type(node).__name__ for node in descendants(formula("~P(f(c), 1) -> true"))]
    assert kinds == ["Implies", "Not", "Atom", "Apply", "Constant", "Number", "Truth"]


def test_descendants_need_no_stack():
    node = core.Truth(True)
    for _ in range(5000):
        node = core.Not(node)
    assert sum(1 for _ in descendants(node)) == 5001


def test_map_children_rebuilds_only_what_changes():
    def rename(node):
        return core.Constant("d") if node == C else map_children(node, rename)

    before = formula("forall[max] x where G(x): P(x, c) & Q(x)")
    after = rename(before)
    assert after == formula("forall[max] x where G(x): P(x, d) & Q(x)")
    assert after.guard is before.guard
    assert rename(after) is after


def test_other_kinds_of_node():
    node = Foreign((1.0, 2.0), (), (X, C), core.Truth(True))
    assert children(node) == [X, C, core.Truth(True)]
    assert map_children(node, lambda child: X if child is C else child) == Foreign(
        (1.0, 2.0), (), (X, X), node.body
    )
