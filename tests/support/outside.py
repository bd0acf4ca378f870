"""Programs and data that the tests need but the project does not hold."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.programs.broker import ROOT

DATA = Path(os.environ.get("GRAPHVIGIL_DATA", ROOT.parent / "shared" / "data"))


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def data(name):
    if not (DATA / name).is_dir():
        unavailable(f"the data set {name} is not in {DATA}; set GRAPHVIGIL_DATA")
    return DATA / name


def program(name):
    return shutil.which(name) or unavailable(f"{name} is not installed")
