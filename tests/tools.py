"""Outside programs that some tests need."""

import os
import shutil

import pytest


def missing(reason):
    """In CI a missing tool is a failure; elsewhere its tests skip."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(program):
    return shutil.which(program) or missing(f"{program} is not installed")
