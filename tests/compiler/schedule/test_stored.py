"""Schedules as a release stored them replay for ever. Add files to tests/formats, and never change one."""

import json
from pathlib import Path

import pytest

from tests.scheduling import assert_right

FILES = sorted((Path(__file__).parents[2] / "formats").glob("schedules-*.jsonl"))
STORED = [json.loads(line) for file in FILES for line in file.read_text(encoding="utf-8").splitlines()]


@pytest.mark.parametrize("stored", STORED)
def test_a_stored_schedule_replays(stored):
    assert_right(**stored)
