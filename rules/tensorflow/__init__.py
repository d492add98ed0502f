"""What tf2onnx leaves unconverted of TensorFlow's transforms and complex values."""
