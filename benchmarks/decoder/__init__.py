"""A small language model, with each form of its weights."""
