"""PTX's types, by the name that follows the dot."""

from __future__ import annotations

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from gpudbg.dtypes import DType


@dataclass(frozen=True, eq=False)
class PtxType:
    name: str
    size: int
    """In bytes, with all its lanes. A predicate has 0."""
    dtype: DType
    """Of one lane. Untyped bits are unsigned, and `tf32` is float32."""
    kind: str
    """`b` for untyped bits, `u`, `s`, `f`, or `p` for a predicate."""
    lanes: int = 1

    @property
    def bits(self) -> int:
        return 8 * self.size

    @property
    def lane(self) -> PtxType:
        """`f16` for `f16x2`."""
        return TYPES[self.name.removesuffix("x2")]


def _all_types() -> dict[str, PtxType]:
    floats = {
        "f16": np.float16, "bf16": ml_dtypes.bfloat16, "f32": np.float32, "tf32": np.float32, "f64": np.float64,
        "e4m3": ml_dtypes.float8_e4m3fn, "e5m2": ml_dtypes.float8_e5m2,
    }  # fmt: skip
    types = [PtxType("pred", 0, np.dtype(bool), "p"), PtxType("b128", 16, np.dtype("V16"), "b")]
    types += [PtxType(name, np.dtype(dtype).itemsize, np.dtype(dtype), "f") for name, dtype in floats.items()]
    for kind, code in (("b", "u"), ("u", "u"), ("s", "i")):
        types += [PtxType(f"{kind}{8 * size}", size, np.dtype(f"{code}{size}"), kind) for size in (1, 2, 4, 8)]
    paired = [type for type in types if type.name in ("f16", "bf16", "e4m3", "e5m2", "u16", "s16", "f32")]
    types += [PtxType(f"{type.name}x2", 2 * type.size, type.dtype, type.kind, 2) for type in paired]
    return {type.name: type for type in types}


TYPES = _all_types()
PRED, B32, B64 = (TYPES[name] for name in ("pred", "b32", "b64"))
U8, U16, U32, U64, S32 = (TYPES[name] for name in ("u8", "u16", "u32", "u64", "s32"))
F16, BF16, F32, F64 = (TYPES[name] for name in ("f16", "bf16", "f32", "f64"))
UNSIGNED = {0: PRED, 1: U8, 2: U16, 4: U32, 8: U64}
"""By size: the type in which a register's value is held."""


def immediate_bits(value: int | float, float_size: int, type: PtxType) -> int:
    """The bits of a number as an operand of that type. A float is converted, and an integer is taken as it is."""
    if isinstance(value, int):
        if type not in (F32, F64) or float_size in (0, type.size):
            return value
        value = float(np.array(value, f"u{float_size}").view(f"f{float_size}"))
    dtype = np.dtype(f"f{type.size}") if type.kind != "f" and type.size in (2, 4, 8) else type.dtype
    with np.errstate(all="ignore"):
        return int.from_bytes(np.array([value]).astype(dtype if type.size < 16 else float).tobytes(), "little")
