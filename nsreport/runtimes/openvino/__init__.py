"""OpenVINO as a full runtime."""

import sys

# OpenVINO and NNCF send telemetry from their import on, and fall back on stubs without this package.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
