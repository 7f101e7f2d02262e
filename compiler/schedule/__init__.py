"""Schedules: JSON lists of steps, each a pure function from state to state. docs/schedules.md is the reference."""

from compiler.schedule.defaults import DEFAULT_SCHEDULES
from compiler.schedule.initial import initial_state
from compiler.schedule.replay import STEPS, Step, apply_schedule, apply_step
from compiler.schedule.state import Stage, State

__all__ = ["DEFAULT_SCHEDULES", "STEPS", "Stage", "State", "Step", "apply_schedule", "apply_step", "initial_state"]
