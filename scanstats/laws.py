"""Log-likelihood ratios of one observation y, as its mean m is multiplied by exp(η).

    Poisson   yη - m (exp(η) - 1)
    curved    yη - (r + y) log((r + m exp(η)) / (r + m))
    Normal    yη - mη² / 2

`curved` is the negative binomial of size r, and with r = -n the binomial of n trials. For the
Normal, η is a shift, y the residual weighted by precision, and m the information. Each ratio is
concave in η. Nodes add up to one observation of the same law, unless they differ in r / m.
"""

import math

from graphvigil.runtime.arrays import Array, NodeNumbers
from graphvigil.runtime.kernels import tight

POISSON, CURVED, NORMAL = range(3)
FAR = 30.0
"""A log relative risk η of minus this stands for a mean of 0."""


@tight
def ratio(law: int, y: float, m: float, r: float, eta: float) -> float:
    if law == NORMAL:
        return eta * (y - m * eta / 2)
    if m <= 0:
        return 0.0
    if law == POISSON:
        return y * eta - m * math.expm1(eta)
    if r < 0 and y >= -r * (1 - 1e-12):  # every trial succeeded, and a probability ends at 1
        return y * min(eta, math.log(-r / m))
    change = m * math.expm1(eta) / (r + m)
    return y * eta - (r + y) * math.log1p(change) if change > -1 else -math.inf


@tight
def slope(law: int, y: float, m: float, r: float, eta: float) -> float:
    if law == NORMAL:
        return y - m * eta
    mean = m * math.exp(eta)
    if law == POISSON or m <= 0:
        return y - mean
    if r < 0 and y >= -r * (1 - 1e-12):
        return y if mean < -r else 0.0
    return r * (y - mean) / (r + mean) if r > 0 or mean < -r else -math.inf


@tight
def peak(law: int, y: float, m: float) -> float:
    """Return the η, the log relative risk or Normal shift, that best fits observation y of mean
    m."""
    if m <= 0:
        return 0.0
    if law == NORMAL:
        return y / m
    return math.log(y / m) if y > 0 else -FAR


@tight
def best_ratio(law: int, y: float, m: float, r: float) -> float:
    """Return the log-likelihood ratio of observation y against mean m, at the best-fitting η."""
    if m <= 0:
        return 0.0
    if law == NORMAL:
        return y * y / (2 * m)
    own = y * math.log(y / m) if y > 0 else 0.0
    if law == POISSON:
        return own + m - y
    left = (r + y) / (r + m)
    return own - (r + y) * math.log(left) if left > 0 else own


@tight
def fit(
    y: Array, m: Array, r: Array, nodes: NodeNumbers, size: int, low: float, high: float
) -> tuple[float, float]:
    """Fit one log relative risk η, from `low` to `high`, to the counts `y` and means `m` of
    `nodes[:size]`. The counts are negative binomial of size `r`, or binomial with -`r` trials.

    Returns η and the log-likelihood ratio there.

    The relative risk is a mean of y / m with weights that depend on it, so it lies within the range
    of the nodes' y / m. Secant steps find it, within a bracket that is halved when they leave it.
    """
    least, most, count, mean = math.inf, -math.inf, 0.0, 0.0
    for i in range(size):
        v = nodes[i]
        if m[v] > 0:
            own = y[v] / m[v]
            least, most, count, mean = min(least, own), max(most, own), count + y[v], mean + m[v]
    if mean <= 0:
        return 0.0, 0.0
    floor, ceiling = math.exp(max(low, -FAR)), math.exp(min(high, 700.0))
    least, most = min(max(least, floor), ceiling), min(max(most, floor), ceiling)
    q, last, last_pull = min(max(count / mean, least), most), 0.0, 0.0
    for step in range(200):
        pull, weight = 0.0, 0.0
        for i in range(size):
            v = nodes[i]
            if m[v] > 0:
                room = 1 + q * m[v] / r[v]
                if room > 0:
                    pull, weight = pull + (y[v] - q * m[v]) / room, weight + m[v] / room
                elif y[v] < -r[v]:
                    pull = -math.inf
        least, most = (q, most) if pull > 0 else (least, q)
        guess = q - pull * (q - last) / (pull - last_pull) if step else q + pull / weight
        if pull > -math.inf and (abs(pull) <= 1e-8 * weight * q or most - least <= 1e-12 * q):
            break
        last, last_pull = q, pull
        q = guess if least < guess < most and step % 8 < 7 else math.sqrt(least * most)
    eta, total = math.log(q), 0.0
    for i in range(size):
        total += ratio(CURVED, y[nodes[i]], m[nodes[i]], r[nodes[i]], eta)
    return eta, total
