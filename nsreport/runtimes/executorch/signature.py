"""What a program's method takes and returns. The runtime's own metadata lacks the names and the layouts."""

from dataclasses import dataclass

from torch.utils._pytree import TreeSpec, treespec_loads

from nsreport.runtimes.call_specs import result_spec


@dataclass(frozen=True)
class InputTensor:
    sizes: tuple[int, ...]
    """Upper bounds, unless `is_fixed`."""
    is_fixed: bool
    dim_order: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Signature:
    call: TreeSpec
    result: TreeSpec | None
    inputs: list[InputTensor | None]


def read_signature(program: bytes, method: str) -> Signature:
    from executorch.exir._serialize.generated.executorch_flatbuffer import KernelTypes, Program, Tensor
    from executorch.exir.scalar_type import ScalarType

    root = Program.Program.GetRootAs(program, 0)
    plans = (root.ExecutionPlan(number) for number in range(root.ExecutionPlanLength()))
    plan = next(each for each in plans if each.Name().decode() == method)
    inputs: list[InputTensor | None] = []
    for number in range(plan.InputsLength()):
        value = plan.Values(plan.Inputs(number))
        if value.ValType() != KernelTypes.KernelTypes.Tensor:
            inputs.append(None)
            continue
        tensor = Tensor.Tensor()
        tensor.Init(value.Val().Bytes, value.Val().Pos)
        axes = range(tensor.SizesLength())
        inputs.append(
            InputTensor(
                sizes=tuple(map(tensor.Sizes, axes)),
                is_fixed=tensor.ShapeDynamism() == 0,
                dim_order=tuple(map(tensor.DimOrder, axes)),
                dtype=ScalarType(tensor.ScalarType()).name.lower(),
            )
        )
    nesting = plan.ContainerMetaType()
    return Signature(
        treespec_loads(nesting.EncodedInpStr().decode()),
        result_spec(nesting.EncodedOutStr().decode()),
        inputs,
    )
