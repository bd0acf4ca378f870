"""Events about nodes and edges, and a rule that some of them match."""

LOOPS = [{"name": "loops", "subgraph": {"template": "triangle", "alert": "any-match"}}]


def triangle(name, op="edge", **fields):
    pairs = ("01", "12", "20")
    return [{"op": op, "source": name + a, "target": name + b, **fields} for a, b in pairs]


ATTRIBUTES = {"x": [0, 1], "y": [0, 1], "team": "category"}


def random_events(draw, names, count, grid):
    """All five kinds, a little out of order, with many equal times. A coarse grid makes ties."""

    def attrs():
        values = {name: draw.randint(0, grid) / grid for name in "xy"}
        values["team"] = draw.choice(["red", "blue", "green"])
        return {
            k: v if draw.random() < 0.97 else None for k, v in values.items() if draw.random() < 0.9
        }

    yield from ({"op": "node", "time": 0, "id": name, "attrs": attrs()} for name in names)
    ops = ["edge"] * 14 + ["remove_edge"] * 4 + ["node"] * 5 + ["count", "remove_node"]
    for step in range(count):
        op, (a, b) = draw.choice(ops), draw.choices(names, k=2)
        yield {"op": op, "time": step // 4 + draw.randint(0, 4)} | {
            "edge": {"source": a, "target": b},
            "remove_edge": {"source": a, "target": b},
            "node": {"id": a, "label": draw.choice(["host", "user"]), "attrs": attrs()},
            "count": {"node": a, "stream": "cases"},
            "remove_node": {"id": a},
        }[op]


def in_turn(*names):
    return [event for i, name in enumerate(names) for event in triangle(name, time=100 * i)]


def node(name, time=0, **attrs):
    return {"op": "node", "time": time, "id": name, "attrs": attrs}


def edges(*pairs, op="edge", time=0):
    return [{"op": op, "time": time, "source": a, "target": b} for a, b in pairs]
