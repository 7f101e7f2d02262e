"""Checking a whole model against ONNX Runtime on its original file."""
