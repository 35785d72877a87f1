"""Traced programs as ONNX graphs. `translate` is the way in, and importing it needs `onnx`."""
