"""Program and schedule in, source text out."""

from compiler.driver import VERSION, describe, generate, loop_nest, resolve_schedule

__all__ = ["VERSION", "describe", "generate", "loop_nest", "resolve_schedule"]
