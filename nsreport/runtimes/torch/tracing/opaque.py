"""Which modules are compared as one op, because the user says so or their insides differ."""

from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase

from torch import nn

from nsreport.errors import ConfigError, did_you_mean
from nsreport.graph import kinds
from nsreport.graph.ops import Graph, Op
from nsreport.matching.by_scope.alignment import ScopeMatcher
from nsreport.runtimes.torch import modules
from nsreport.runtimes.torch.model import TorchModel
from nsreport.runtimes.torch.quantization import readers

Sides = tuple[dict[str, str], dict[str, str]]


def skipped(subject: TorchModel, skip: Iterable[str]) -> dict[str, str]:
    """The modules whose path or class `skip` names."""
    return {
        path: modules.whole_kind(module)
        for path, module in subject.modules.items()
        if any(_is_named(path, module, name) for name in skip)
    }


def check_skipped(subjects: Iterable[TorchModel], skip: Iterable[str]) -> None:
    known = [item for subject in subjects for item in subject.modules.items()]
    for name in skip:
        if not any(_is_named(path, module, name) for path, module in known):
            names = {word for path, module in known for word in (path, modules.class_name(module))}
            raise ConfigError(
                f"--skip names `{name}`, which is no module's path or class.{did_you_mean(name, names)}"
            )


def _is_named(path: str, module: nn.Module, name: str) -> bool:
    return modules.class_name(module) == name or (bool(path) and fnmatchcase(path, name))


def reconcile(subjects: tuple[TorchModel, TorchModel], graphs: tuple[Graph, Graph], opaque: Sides) -> Sides:
    """Adds the modules that one side has replaced with different arithmetic.

    A custom int8 linear that scales its result afterwards has no inner op equal to the float linear.
    """
    reference, candidate = subjects
    in_reference, in_candidate = (_ops_below(graph) for graph in graphs)
    scopes = ScopeMatcher(*([op for op in graph.ops if op.computes] for graph in graphs))
    left, right = dict(opaque[0]), dict(opaque[1])
    for path, module in reference.modules.items():
        other_path = scopes.candidate_path(path)
        other = candidate.modules.get(other_path)
        inner, other_inner = in_reference.get(path), in_candidate.get(other_path)
        if other is None or not inner or not other_inner or type(other) is nn.Module:
            continue
        is_whole = any(
            ops[0].opaque and ops[0].scope.path == at
            for ops, at in ((inner, path), (other_inner, other_path))
        )
        is_skipped = path in left or other_path in right or (is_whole and _is_scripted(module, other))
        if is_skipped or _is_replaced(module, other, inner, other_inner):
            # One op needs no hiding, and a norm after it can still be folded.
            is_single = len(inner) == 1 and not is_skipped
            weighted = {op.kind for op in inner if op.kind in kinds.WEIGHTED}
            is_plain = is_single or (modules.is_leaf(module) and len(weighted) == 1 and not is_skipped)
            kind = (weighted.pop() if weighted else inner[0].kind) if is_plain else modules.whole_kind(module)
            right[other_path] = kind
            if not is_single:
                left[path] = kind
    return left, right


def _is_scripted(*pair: nn.Module) -> bool:
    return any(modules.derives_from(module, "ScriptModule") for module in pair)


def _is_known(module: nn.Module) -> bool:
    return modules.is_from_torch(module) or readers.kinds_of_module(module) is not None


def _is_replaced(module: nn.Module, other: nn.Module, inner: list[Op], other_inner: list[Op]) -> bool:
    if modules.is_decomposed(module) or modules.is_decomposed(other):
        return True
    if modules.class_name(module) == modules.class_name(other) and type(module) is type(other):
        return False
    if not modules.is_leaf(module) or (_is_known(module) and _is_known(other)):
        return False
    reference, candidate = ([kind for op in ops for kind in op.kinds] for ops in (inner, other_inner))
    is_fused = len(other_inner) == 1 and candidate[: len(reference)] == reference
    return reference != candidate and not is_fused and not _is_scripted(module, other)


def _ops_below(graph: Graph) -> dict[str, list[Op]]:
    """For each module path, the computing ops of its first call and of its children."""
    below: defaultdict[str, list[Op]] = defaultdict(list)
    for op in graph.ops:
        if not op.computes:
            continue
        parts = op.scope.path.split(".")
        for depth in range(len(parts) + 1):
            ops = below[".".join(parts[:depth])]
            is_repeat = op.scope.leaf and any(o.scope == op.scope and o.visit != op.visit for o in ops[-1:])
            if not is_repeat and not (ops and ops[-1] is op):
                ops.append(op)
    return below
