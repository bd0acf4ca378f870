"""Conditions as programs for a small stack machine, which kernels can run."""

import numpy as np

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import tight

CONSTANT, OF_NODE, OF_EDGE, _NOT, _AND, _OR, _ADD, _SUBTRACT, _MULTIPLY, _DIVIDE = range(10)
_EQUAL, _LESS, _AT_MOST, _MORE, _AT_LEAST, _REMAINDER, _ABS, _ROUND = range(10, 18)
_SIGNS = ("not", "and", "or", "+", "-", "*", "/", "=", "<", "<=", ">", ">=", "%", "abs", "round")
OPERATORS = {sign: op for op, sign in enumerate(_SIGNS, _NOT)}
UNKNOWN = 0.5
"""Between false, 0, and true, 1: `and` is then the minimum, `or` the maximum, and `not` 1 - x."""
INSTRUCTION = np.dtype([("constant", "f8"), ("op", "i2"), ("part", "i2"), ("column", "i4")])
SPAN = np.dtype([("start", "i8"), ("end", "i8")])
STACK = 256
"""More than the deepest condition that can be written needs."""


@tight
def truth(
    code: Array,
    start: int,
    end: int,
    node_values: Array,
    nodes: NodeNumbers,
    edge_values: Array,
    edges: Array,
    stack: Array,
) -> float:
    """Evaluate the compiled condition `code[start:end]` on a match, whose `nodes` and `edges` are
    rows of the value tables. Returns 1 for true, 0 for false or 0.5 for unknown. An empty condition
    is true.

    A node or edge whose row is -1 has no values, so the result is false only if it will be false
    whatever is chosen for it.
    """
    top, stack[0] = 0, 1.0
    for at in range(start, end):
        op, part, column = code[at].op, code[at].part, code[at].column
        if op == CONSTANT:
            top, value = top + 1, code[at].constant
        elif op == OF_NODE:
            top, value = top + 1, node_values[nodes[part], column] if nodes[part] >= 0 else np.nan
        elif op == OF_EDGE:
            top, value = top + 1, edge_values[edges[part], column] if edges[part] >= 0 else np.nan
        elif op == _NOT:
            value = 1 - stack[top]
        elif op >= _ABS:
            value = abs(stack[top]) if op == _ABS else _rounded(stack[top])
        else:
            top, value = top - 1, _combined(op, stack[top - 1], stack[top])
        stack[top] = value
    return float(stack[top])


@tight
def _rounded(a: float) -> float:
    """Round to a whole number, and a half away from zero."""
    whole = np.trunc(a)
    return float(whole + np.sign(a) * (abs(a - whole) >= 0.5))


@tight
def _combined(op: int, a: float, b: float) -> float:
    if op <= _OR:
        return min(a, b) if op == _AND else max(a, b)
    if op <= _SUBTRACT:
        return a + b if op == _ADD else a - b
    if op <= _DIVIDE:
        return a * b if op == _MULTIPLY else a / b
    if op == _REMAINDER:
        return float(np.fmod(a, b))
    if np.isnan(a) or np.isnan(b):
        return UNKNOWN
    if a == b:
        return 0.0 if op in (_LESS, _MORE) else 1.0
    return 1.0 if op != _EQUAL and (a < b) == (op <= _AT_MOST) else 0.0
