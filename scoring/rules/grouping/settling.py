"""Finds the parts of a `having` that more matches could make false, such as `count < 3`."""

from graphvigil.scoring.patterns.conditions import Aggregate, Expression, Operation

OF_AGE = Aggregate("of age", None)
"""A leaf that is true once a group is a whole window old."""
_RISING = {"count": 1, "distinct": 1, "sum": 1, "max": 1, "min": -1}


def guarded(condition: Expression, wanted: bool = True) -> Expression:
    """Rewrite a `having` so that each comparison which more matches could make false holds only for
    a group that is a whole window old."""
    assert isinstance(condition, Operation)
    sign, operands = condition.operator, condition.operands
    if sign in ("and", "or", "not"):
        return Operation(sign, tuple(guarded(each, wanted != (sign == "not")) for each in operands))
    rise = None if sign == "=" else _trend(Operation("-", operands))
    if rise is not None and rise * (1 if (">" in sign) == wanted else -1) >= 0:
        return condition
    if wanted:
        return Operation("and", (condition, OF_AGE))
    return Operation("or", (condition, Operation("not", (OF_AGE,))))


def _trend(number: Expression) -> int | None:
    """Whether more matches make a number rise (1), stay (0) or fall (-1); None if it depends. A sum
    is taken to rise."""
    match number:
        case float():
            return 0
        case Aggregate("max", None, True):  # a match that comes late may halve the longest gap
            return None
        case Aggregate(function):
            return _RISING.get(function)
        case Operation("+" | "-" as sign, (left, right)):
            a, b = _trend(left), _trend(right)
            if a is not None and b is not None and a * (b := b if sign == "+" else -b) >= 0:
                return a or b
        case Operation("*", (float(factor), other)) | Operation("*" | "/", (other, float(factor))):
            if (trend := _trend(other)) is not None:
                return trend if factor >= 0 else -trend
        case Operation("round", (operand,)):
            return _trend(operand)
        case Operation(_, operands) if all(_trend(each) == 0 for each in operands):
            return 0
    return None
