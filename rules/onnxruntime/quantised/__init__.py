"""onnxruntime's quantised operators. Their weights stay quantised in the file."""
