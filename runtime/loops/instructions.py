"""One operation of a scalar expression, as instructions."""

from collections.abc import Callable

from ..truth.scalars import Scalar
from .assembly import Assembly, Register, literal
from .elementary import FORMATS

FLOAT = {
    "add": "fadd",
    "sub": "fsub",
    "mul": "fmul",
    "div": "fdiv",
    "lt": "fcmp olt",
    "le": "fcmp ole",
    "eq": "fcmp oeq",
}
_INTEGER = {"add": "add", "sub": "sub", "mul": "mul", "lt": "icmp slt", "le": "icmp sle", "eq": "icmp eq"}
_BOOL = {"and": "and", "or": "or", "mul": "and", "lt": "icmp ult", "le": "icmp ule", "eq": "icmp eq"}


def instruction(out: Assembly, part: Scalar, operand_of: Callable[[Scalar], Register]) -> Register:
    operation = part.operation
    if operation == "number":
        return literal(part.detail, part.type)
    first, *rest = map(operand_of, part.operands)
    if operation == "add" and part.type != "int":
        for product, other in (part.operands, part.operands[::-1]):
            if product.operation == "mul":
                operands = map(operand_of, (*product.operands, other))
                return out.intrinsic(f"fmuladd.{first.suffix}", first, *operands)
    match operation:
        case "cast":
            return out.cast(first, part.type)
        case "where":
            return out.select(first, *rest)
        case "neg":
            return out.new(f"fneg {first}", first.type, first.lanes)
        case "not":
            return out.binary("xor", first, 1)
        case "sqrt" | "floor" | "fabs":
            return out.intrinsic(f"{operation}.{first.suffix}", first, first)
        case "two_to" | "exponent":
            return _on_bits(out, operation, first)
    table = {"bool": _BOOL, "int": _INTEGER}.get(first.type, FLOAT)
    return out.binary(table[operation], first, *rest)


def _on_bits(out: Assembly, operation: str, value: Register) -> Register:
    form, integer = FORMATS[value.type], "i32" if value.type == "f32" else "int"
    bits = out.convert("bitcast", value, integer)
    if operation == "two_to":
        power = out.binary("shl", out.binary("add", bits, form.bias), form.fraction_bits)
        return out.convert("bitcast", power, value.type)
    root_of_half = int((form.bias - 2 + 2**0.5) * 2**form.fraction_bits)
    return out.cast(out.binary("ashr", out.binary("sub", bits, root_of_half), form.fraction_bits), value.type)
