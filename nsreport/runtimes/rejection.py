"""What to tell the user when a model raises on a batch."""

from collections.abc import Iterator
from contextlib import contextmanager

from nsreport.errors import (
    ComparisonError,
    InputError,
    NsreportError,
    describe_user_error,
    is_from_the_model,
    is_out_of_memory,
    place_in_nsreport,
)
from nsreport.graph.nests import tensors_in
from nsreport.graph.tensors import type_of
from nsreport.inputs.batch import Batch


@contextmanager
def explaining_rejection(role: str, batch: Batch, index: int) -> Iterator[None]:
    """Turns a model's exception into a message about the batch. Other failures get their own."""
    try:
        yield
    except NsreportError:
        raise
    except Exception as error:
        types = ", ".join(str(type_of(tensor)) for tensor in tensors_in((batch.args, batch.kwargs)))
        if not is_from_the_model(error) and not is_out_of_memory(error):
            raise ComparisonError(
                f"nsreport itself failed{place_in_nsreport(error)} while it watched the {role} run "
                f"batch {index}:\n{describe_user_error(error)[:1500]}\nThis is a bug in nsreport, and no "
                "fault of the inputs. Please report it; `--skip` on that module may get round it."
            ) from error
        advice = "Check that the inputs have the shapes, dtypes and names that its forward takes."
        if "Guard failed" in str(error) or "Expected input at" in str(error):
            advice = (
                "An exported model takes only the shapes that it was exported with. Give batches of that "
                "size, with no short last batch, or export with `dynamic_shapes`."
            )
        elif isinstance(error, NotImplementedError) and "backend" in str(error):
            advice = (
                "The backend has no kernel for that op on these tensors (unsupported-on-backend). Put a "
                "DeQuantStub before a float op, or a QuantStub before a quantized one."
            )
        why = f"\n{describe_user_error(error)[:1500]}\n{advice}"
        raise rejection(error, role, index, types, why) from error


def rejection(error: Exception, role: str, index: int, types: str, why: str) -> NsreportError:
    """For any runtime's exception. `types` are those of the batch."""
    batch = f"batch {index} ({types or 'no tensors'})"
    if is_out_of_memory(error) or "bad_alloc" in str(error):
        advice = "Lower `--batch-size` or set `--max-memory`."
        return ComparisonError(f"Out of memory while the {role} ran {batch}. {advice}")
    return InputError(f"The {role} fails on {batch}:{why}")
