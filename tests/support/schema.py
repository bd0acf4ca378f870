"""The schema of the stored format, as text. Run this module to write that of a new format."""

import importlib
import pkgutil
from pathlib import Path

import msgspec
from msgspec import inspect

from graphvigil import stream
from graphvigil.stream.detectors import registry
from graphvigil.stream.detectors.scan.counting.entries import ENTRY
from graphvigil.stream.events import batch
from graphvigil.stream.records import Record
from graphvigil.stream.state.store.tables import FORMAT, SCHEMA

FILE = Path(__file__).parents[1] / f"stream/state/schemas/format_{FORMAT}.txt"


def records():
    """Every class of record, those of all kinds of detector included."""
    for module in pkgutil.walk_packages(stream.__path__, f"{stream.__name__}."):
        importlib.import_module(module.name)
    found = [kind for kind in Record.__subclasses__() if kind.__module__.startswith("graphvigil.")]
    return sorted(found, key=lambda kind: (kind.__name__, kind.__module__))


def shape(kind):
    """Raises if a working class is reached."""
    match kind:
        case inspect.StructType():
            assert issubclass(kind.cls, Record), kind.cls
            return kind.cls.__name__
        case inspect.NamedTupleType():
            return f"({', '.join(shape(field.type) for field in kind.fields)})"
        case inspect.TupleType():
            return f"({', '.join(map(shape, kind.item_types))})"
        case inspect.CollectionType():
            return f"[{shape(kind.item_type)}]"
        case inspect.DictType():
            return f"{{{shape(kind.key_type)}: {shape(kind.value_type)}}}"
        case inspect.UnionType():
            return " | ".join(map(shape, kind.types))
        case inspect.CustomType():
            assert kind.cls.__name__ == "ndarray", kind.cls
            return "array"
    assert not hasattr(kind, "cls"), kind.cls
    return type(kind).__name__.removesuffix("Type").lower()


def schema():
    lines = [" ".join(statement.split()) for statement in SCHEMA]
    lines += [f"ops: {batch.OPS}", f"columns: {batch.NUMBER_COLUMNS + batch.TEXT_COLUMNS}"]
    lines += [f"attributes: {batch.ATTRIBUTE}", f"entries: {ENTRY}"]
    lines += [f"detector {kind.stored_as}: {kind.Stored.__name__}" for kind in registry.kinds()]
    for record in records():
        described = msgspec.inspect.type_info(record)
        assert all(field.required for field in described.fields), record
        lines.append(f"{record.__name__}{f' tagged {described.tag}' * bool(described.tag)}")
        lines += [f"  {field.encode_name}: {shape(field.type)}" for field in described.fields]
    return "".join(f"{line}\n" for line in lines if line)


if __name__ == "__main__":
    FILE.parent.mkdir(exist_ok=True)
    with FILE.open("x") as file:  # that of a format is written once
        file.write(schema())
