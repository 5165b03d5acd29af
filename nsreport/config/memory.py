"""How much nsreport itself holds without `--max-memory`."""

DEFAULT_MEMORY_BYTES = 1536 * 2**20
# What a runner with 7 GB has left beside its system, Python, torch and the temporaries of a forward pass.
_ROOM_BYTES = 5 * 10**9
_LEAST_BYTES = 128 * 2**20


def memory_beside(model_bytes: int) -> int:
    """Large models leave less. What does not fit goes to disk, which changes no figure."""
    return max(min(DEFAULT_MEMORY_BYTES, _ROOM_BYTES - model_bytes), _LEAST_BYTES)
