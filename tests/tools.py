"""Outside programs and packages that some tests need."""

import os
import shutil
from importlib.util import find_spec

import pytest


def missing(reason):
    """In CI a missing tool is a failure; elsewhere its tests skip."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(program):
    return shutil.which(program) or missing(f"{program} is not installed")


def require_module(name):
    return find_spec(name) or missing(f"the Python package `{name}` is not installed")
