"""One translator for each operator. Importing a module registers its own."""

from compiler.onnx.operators import elementwise, gathers, products, reductions, resize, scatters, views, windows

__all__ = ["elementwise", "gathers", "products", "reductions", "resize", "scatters", "views", "windows"]
