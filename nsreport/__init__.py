"""Compare quantized PyTorch models layer by layer. The names in `__all__` are the whole public library."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from nsreport.api import compare
    from nsreport.errors import NsreportError
    from nsreport.numeric_suite import numeric_suite_results
    from nsreport.rendering.saving import Report, read_report
    from nsreport.repairing.file_nodes import keep_float_nodes
    from nsreport.repairing.keep_float import keep_float_filter, keep_float_in_dynamic, keep_float_in_mapping

__all__ = [
    "NsreportError",
    "Report",
    "compare",
    "keep_float_filter",
    "keep_float_in_dynamic",
    "keep_float_in_mapping",
    "keep_float_nodes",
    "numeric_suite_results",
    "read_report",
]

# Imported on first use, so that the commands which need no torch start fast.
_HOMES = {
    "NsreportError": "errors",
    "Report": "rendering.saving",
    "compare": "api",
    "keep_float_filter": "repairing.keep_float",
    "keep_float_in_dynamic": "repairing.keep_float",
    "keep_float_in_mapping": "repairing.keep_float",
    "keep_float_nodes": "repairing.file_nodes",
    "numeric_suite_results": "numeric_suite",
    "read_report": "rendering.saving",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'nsreport' has no attribute {name!r}")
        return getattr(import_module(f"nsreport.{_HOMES[name]}"), name)
