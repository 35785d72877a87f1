"""Traced programs as ONNX graphs. Importing its modules needs `onnx`.

`probing` finds the program for any lengths of the free axes, and `translate` writes it.
"""
