"""Rules that each match the edges that name them, so that a test decides what opens when."""

from itertools import count

from tests.support.running import eventually

_ticks = count(1)


def rule(name, **settings):
    """Each set of nodes that the rule's `links` connect is one incident of this rule."""
    template = {"template": f"(a)-[p]->(b) where p.rule = '{name}'", "alert": "any-match"}
    return {"name": name, "subgraph": template, **settings}


def links(name, *pairs, op="edge", time=None):
    """Edges for one rule, by default later than all before them."""
    time = 1e8 + 100 * next(_ticks) if time is None else time
    fields = {"time": time} | ({"attrs": {"rule": name}} if name else {})
    return [{"op": op, "source": a, "target": b, **fields} for a, b in pairs]


def unlinks(*pairs, **fields):
    return links(None, *pairs, op="remove_edge", **fields)


def raised(api, events):
    """Posts events, and returns the alerts that follow."""
    last = api.get("alerts", after=2**40)["last"]
    api.post(events)
    return eventually(lambda: api.get("alerts", after=last)["alerts"])
