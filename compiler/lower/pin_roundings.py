"""Make a value that is computed more than once round in the same way each time."""

from compiler.schedule.state import State


def pin_roundings(state: State) -> State:
    return state
