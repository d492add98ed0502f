import graphfix  # noqa: F401  # First, since it turns onnxruntime's telemetry off.
