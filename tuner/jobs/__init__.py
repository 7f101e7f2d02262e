"""Tuning one kernel or a whole model, from the first candidate to the final timing."""
