"""Element types."""

import builtins
from enum import Enum
from importlib import import_module


class DType(Enum):
    """The value is the name in the definition language."""

    f16 = "f16"
    bf16 = "bf16"
    f32 = "f32"
    f64 = "f64"
    i8 = "i8"
    u8 = "u8"
    i16 = "i16"
    u16 = "u16"
    i32 = "i32"
    u32 = "u32"
    i64 = "i64"
    u64 = "u64"
    bool = "bool"

    def __init__(self, name: str) -> None:
        self.bits = 8 if name == "bool" else int(name.lstrip("bfiu"))
        self.bytes = self.bits // 8
        self.is_float = "f" in name
        self.is_integer = name[0] in "iu"
        self.is_unsigned = name[0] == "u"

    def __repr__(self) -> str:
        return self.name

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer or boolean type."""
        if self is DType.bool:
            return 0, 1
        least = 0 if self.is_unsigned else -(1 << self.bits - 1)
        return least, least + (1 << self.bits) - 1

    def holds(self, other: "DType") -> builtins.bool:
        """Whether every value of `other` is one of its own, and both are floats or neither is."""
        if self.is_float or other.is_float:
            return self is other or (self.is_float and other.is_float and self.bits > other.bits)
        return self.limits[0] <= other.limits[0] and other.limits[1] <= self.limits[1]

    @property
    def numpy_name(self) -> str:
        if self is DType.bf16:
            import_module("ml_dtypes")  # importing it registers bfloat16 with NumPy
        kinds = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}
        return "bool" if self is DType.bool else f"{kinds[self.name.rstrip('0123456789')]}{self.bits}"
