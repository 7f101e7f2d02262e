"""Element types."""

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
    i32 = "i32"
    i64 = "i64"
    bool = "bool"

    def __init__(self, name: str) -> None:
        self.bits = 8 if name == "bool" else int(name.lstrip("bfiu"))
        self.bytes = self.bits // 8
        self.is_float = "f" in name
        self.is_integer = name[0] in "iu"

    def __repr__(self) -> str:
        return self.name

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of an integer or boolean type."""
        if self is DType.bool:
            return 0, 1
        return (0, 255) if self is DType.u8 else (-(1 << self.bits - 1), (1 << self.bits - 1) - 1)

    @property
    def numpy_name(self) -> str:
        if self is DType.bf16:
            import_module("ml_dtypes")  # importing it registers bfloat16 with NumPy
        kinds = {"f": "float", "bf": "bfloat", "i": "int", "u": "uint"}
        return "bool" if self is DType.bool else f"{kinds[self.name.rstrip('0123456789')]}{self.bits}"
