"""What a program's method takes and returns. The runtime's own metadata lacks the names and the layouts.

They are read from the file by the fields' numbers in ExecuTorch's `program.fbs`, which never change.
"""

from dataclasses import dataclass
from typing import Any

from torch.utils._pytree import TreeSpec, treespec_loads

from nsreport.runtimes.programs.runner import result_spec

_PLANS = 1  # of the program
_NAME, _NESTING, _VALUES, _INPUTS = 0, 1, 2, 3  # of a plan
_DTYPE, _SIZES, _DIM_ORDER, _DYNAMISM = 0, 2, 3, 8  # of a tensor
_TENSOR = 5  # among the kinds of values
_DTYPES = dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"]))
_DTYPES |= {11: "bool", 15: "bfloat16"}


@dataclass(frozen=True)
class InputTensor:
    sizes: list[int]
    """Upper bounds, unless `is_fixed`."""
    is_fixed: bool
    dim_order: list[int]
    dtype: str


@dataclass(frozen=True)
class MethodSignature:
    call: TreeSpec
    result: TreeSpec | None
    inputs: list[InputTensor | None]


def read_signature(program: bytes, method: str) -> MethodSignature:
    plan = next(each for each in _Fields(program, 0).tables(_PLANS) if each.text(_NAME) == method)
    values, nesting = plan.tables(_VALUES), plan.table(_NESTING)
    inputs = [_input(values[number]) for number in plan.numbers(_INPUTS, "Int32")]
    return MethodSignature(treespec_loads(nesting.text(0)), result_spec(nesting.text(1)), inputs)


def _input(value: "_Fields") -> InputTensor | None:
    if value.byte(0) != _TENSOR:
        return None
    tensor = value.table(1)
    return InputTensor(
        sizes=tensor.numbers(_SIZES, "Int32"),
        is_fixed=not tensor.byte(_DYNAMISM),
        dim_order=tensor.numbers(_DIM_ORDER, "Uint8"),
        dtype=_DTYPES.get(tensor.byte(_DTYPE), "a tensor"),
    )


class _Fields:
    """The FlatBuffers table that the offset at `pointer` leads to."""

    def __init__(self, data: bytes, pointer: int) -> None:
        from flatbuffers.table import Table

        self._table: Any = Table(data, Table(data, 0).Indirect(pointer))

    def byte(self, field: int) -> int:
        offset = self._offset(field)
        return int(self._table.Bytes[self._table.Pos + offset]) if offset else 0

    def text(self, field: int) -> str:
        return str(self._table.String(self._table.Pos + self._offset(field)), "utf-8")

    def numbers(self, field: int, kind: str) -> list[int]:
        from flatbuffers import number_types

        offset, flags = self._offset(field), getattr(number_types, f"{kind}Flags")
        return self._table.GetVectorAsNumpy(flags, offset).tolist() if offset else []

    def table(self, field: int) -> "_Fields":
        return _Fields(self._table.Bytes, self._table.Pos + self._offset(field))

    def tables(self, field: int) -> list["_Fields"]:
        offset = self._offset(field)
        start, count = self._table.Vector(offset), self._table.VectorLen(offset)
        return [_Fields(self._table.Bytes, start + 4 * number) for number in range(count)]

    def _offset(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))
