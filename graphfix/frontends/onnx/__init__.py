"""An ONNX file or `ModelProto`, whoever made it."""
