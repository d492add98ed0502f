"""onnxruntime's own operators: those of `com.microsoft`, and its additions to the default domain."""
