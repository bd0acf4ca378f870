"""Runs a condition's program on intervals, to learn which values of one edge could make it true."""

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import tight
from graphvigil.scoring.patterns.programs import CONSTANT, OF_EDGE, OF_NODE, OPERATORS

_NOT, _AND, _OR, _ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _ABS = (
    OPERATORS[sign] for sign in ("not", "and", "or", "+", "-", "*", "/", "abs")
)
_EQUAL, _LESS, _AT_MOST, _MORE, _AT_LEAST, _ROUND = (
    OPERATORS[sign] for sign in ("=", "<", "<=", ">", ">=", "round")
)


@tight
def possible(
    code: Array,
    start: int,
    end: int,
    node_values: Array,
    nodes: NodeNumbers,
    edge_values: Array,
    edges: Array,
    stack: Array,
    asked: tuple[int, int, float, float],
) -> bool:
    """Return whether a compiled condition could be true if one value of an edge lies in an
    interval, by interval arithmetic.

    `asked` holds the edge's number in the template, the value's column and the two bounds. The rest
    is as for `programs.truth`, but each stack item takes two floats. A truth value's bounds are 0
    or 1, and what is missing or not yet chosen may be anything, so the answer errs only towards
    yes.
    """
    top, stack[0], stack[1] = 0, 1.0, 1.0
    for at in range(start, end):
        op, part, column = code[at].op, code[at].part, code[at].column
        if op <= OF_EDGE:
            top, low = top + 2, np.nan
            if op == CONSTANT:
                low = code[at].constant
            elif op == OF_NODE and nodes[part] >= 0:
                low = node_values[nodes[part], column]
            elif op == OF_EDGE and edges[part] >= 0:
                low = edge_values[edges[part], column]
            high = low
            if op == OF_EDGE and part == asked[0] and column == asked[1]:
                low, high = asked[2], asked[3]
        elif op == _NOT:
            low, high = 1 - stack[top + 1], 1 - stack[top]
        elif op == _ABS:
            low = max(stack[top], -stack[top + 1], 0.0)
            high = max(-stack[top], stack[top + 1])
        elif op == _ROUND:
            low, high = np.floor(stack[top]), np.ceil(stack[top + 1])
        else:
            top -= 2
            low, high = _combined(op, stack[top], stack[top + 1], stack[top + 2], stack[top + 3])
        known = not (np.isnan(low) or np.isnan(high))
        stack[top], stack[top + 1] = low if known else -np.inf, high if known else np.inf
    return bool(stack[top + 1] > 0)


@tight
def _combined(op: int, a: float, b: float, c: float, d: float) -> tuple[float, float]:
    """Interval arithmetic: return the least and greatest result of `x op y`, for x in [a, b] and y
    in [c, d]. False and true are 0 and 1, and unknown bounds are NaN."""
    if op in (_AND, _OR):
        return (min(a, c), min(b, d)) if op == _AND else (max(a, c), max(b, d))
    if op in (_ADD, _SUBTRACT):
        return (a + c, b + d) if op == _ADD else (a - d, b - c)
    if op == _MULTIPLY or (op == _DIVIDE and not c <= 0 <= d):
        w, x, y, z = (
            (a * c, a * d, b * c, b * d) if op == _MULTIPLY else (a / c, a / d, b / c, b / d)
        )
        unknown = np.isnan(w) or np.isnan(x) or np.isnan(y) or np.isnan(z)
        return (np.nan, np.nan) if unknown else (min(w, x, y, z), max(w, x, y, z))
    if op == _EQUAL:
        return 1.0 * (a == b == c == d), 1.0 * (a <= d and c <= b)
    if op in (_MORE, _AT_LEAST):
        a, b, c, d = c, d, a, b
    if op in (_LESS, _MORE):
        return 1.0 * (b < c), 1.0 * (a < d)
    if op in (_AT_MOST, _AT_LEAST):
        return 1.0 * (b <= c), 1.0 * (a <= d)
    return np.nan, np.nan
