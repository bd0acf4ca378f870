"""Commands import what they need only when they run, so nothing else loads every module."""

import importlib
import pkgutil

import graphvigil


def test_every_module_can_be_imported():
    names = [module.name for module in pkgutil.walk_packages(graphvigil.__path__, "graphvigil.")]
    assert "graphvigil.stream.sources.decoding.avro" in names
    for name in names:
        importlib.import_module(name)
