"""`H = extern.recurrence(Decay, Input)`: what it accepts, and what it must compute."""

import numpy as np


def check(inputs, outputs):
    first = outputs[0]
    if inputs != (first, first) or len(outputs) != 1 or first.dtype not in ("f32", "f64") or not first.shape:
        raise ValueError("it takes two f32 or f64 tensors of one type and shape, and gives a third")


def reference(arrays, outputs):
    decay, values = arrays
    result, state = np.empty(outputs[0].shape), np.zeros(outputs[0].shape[:-1])
    for t in range(result.shape[-1]):
        result[..., t] = state = decay[..., t] * state + values[..., t]
    return result
