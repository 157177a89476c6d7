"""From syntax trees to text, with ASCII spellings and only the brackets that are needed."""

from collections.abc import Iterable
from functools import lru_cache

from fol.syntax import tree
from fol.syntax.limits import deep_recursion
from fol.syntax.tokens import classify

_ANY, _IFF, _IMPLIES, _XOR, _OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGNED, _PRIMARY = range(12)

# An operator's own strength, and what it needs of its left and right operands.
_STRENGTHS = {
    "<->": (_IFF, _IFF, _IMPLIES),
    "->": (_IMPLIES, _XOR, _IMPLIES),
    "xor": (_XOR, _XOR, _OR),
    **dict.fromkeys(["=", "!=", "<", "<=", ">", ">=", "~="], (_COMPARISON, _SUM, _SUM)),
    **dict.fromkeys("+-", (_SUM, _SUM, _PRODUCT)),
    **dict.fromkeys("*/%", (_PRODUCT, _PRODUCT, _SIGNED)),
}


@lru_cache(maxsize=4096)
def quote(name: str) -> str:
    """A name as source: between backticks unless it reads as itself without them."""
    return name if classify(name) == ("NAME", name) else "`" + name.replace("`", "``") + "`"


def unparse(node: tree.Node) -> str:
    with deep_recursion():
        return _text(node)


def unparse_statements(statements: Iterable[tree.Statement]) -> str:
    with deep_recursion():
        return "".join(f"{_text(statement)}\n" for statement in statements)


def as_statement(formula: str) -> str:
    """A leading minus sign would join the formula to the line above."""
    return f"({formula})" if formula.startswith("-") else formula


def _list(nodes: Iterable[tree.Node]) -> str:
    return ", ".join([_text(node) for node in nodes])


def _clause(keyword: str, node: tree.Node | None) -> str:
    return f" {keyword} {_text(node)}" if node else ""


def _text(node: tree.Node) -> str:
    match node:
        case tree.Expression():
            return _expression(node, _ANY)
        case tree.NameTuple():
            return f"({_list(node.names)})"
        case tree.Binder():
            return _list(node.patterns) + _clause("in", node.range)
        case tree.Setting():
            name = node.name if node.name.startswith("@") and node.name[1:].isalpha() else quote(node.name)
            return f"{name}({_text(node.parameter)})" if node.parameter else name
        case tree.Loop():
            return f"for {_list(node.binders)}{_clause('where', node.condition)}"
        case tree.Axiom():
            words = [_text(annotation) for annotation in node.annotations]
            words += [f"{_text(part)}:" for part in (node.name, node.loop) if part]
            return as_statement(" ".join([*words, _text(node.formula)]))
        case tree.Declaration():
            signature = f"({_list(node.parameters)})" if node.parameters or node.on else ""
            value = _clause(":=" if node.keyword == "def" else "=", node.value)
            return f"{node.keyword} {_text(node.name)}{signature}{_clause('on', node.on)}{value}"
        case tree.Include():
            return f'include "{node.path}"'
    raise TypeError(f"cannot print a {type(node).__name__}")


def _expression(node: tree.Expression, needed: int) -> str:
    strength, text = _with_strength(node)
    return text if strength >= needed else f"({text})"


def _with_strength(node: tree.Expression) -> tuple[int, str]:
    match node:
        case tree.Name():
            return _PRIMARY, quote(node.text)
        case tree.Call():
            return _PRIMARY, f"{quote(node.name.text)}({_list(node.arguments)})"
        case tree.Binary():
            strength, left, right = _STRENGTHS[node.operator]
            return (
                strength,
                f"{_expression(node.left, left)} {node.operator} {_expression(node.right, right)}",
            )
        case tree.Unary(operator="-"):
            return _SIGNED, "-" + _expression(node.operand, _SIGNED)
        case tree.Unary():
            # `~a = b` means `~(a = b)`, but few readers would think so.
            needed = _SUM if isinstance(node.operand, tree.Binary) else _NOT
            return _NOT, "~" + _expression(node.operand, needed)
        case tree.Chain():
            strength = _AND if node.operator == "&" else _OR
            return strength, f" {node.operator} ".join([_expression(o, strength + 1) for o in node.operands])
        case tree.Quantifier():
            aggregator = f"[{_text(node.aggregator)}]" if node.aggregator else ""
            guard = f" where {_expression(node.guard, _IFF)}" if node.guard else ""
            return _ANY, f"{node.kind}{aggregator} {_list(node.binders)}{guard}: {_text(node.body)}"
        case tree.Number():
            return _PRIMARY, node.text
        case tree.Truth():
            return _PRIMARY, "true" if node.value else "false"
        case tree.Field():
            return _PRIMARY, f"{_expression(node.record, _PRIMARY)}.{quote(node.key)}"
        case tree.Index():
            return _PRIMARY, f"{_expression(node.vector, _PRIMARY)}[{_text(node.position)}]"
        case tree.Listing():
            return _PRIMARY, f"{{{_list(node.elements)}}}"
    raise TypeError(f"cannot print a {type(node).__name__}")
