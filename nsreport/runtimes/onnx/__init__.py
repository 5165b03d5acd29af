"""ONNX Runtime as a full runtime."""

import os

# Its wheels send telemetry unless this is set before the import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
