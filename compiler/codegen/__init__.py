"""A lowered kernel in; source, header and manifest out."""

from compiler.codegen.generated import Generated, feature_flags

__all__ = ["Generated", "feature_flags"]
