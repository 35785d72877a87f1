"""A computation as a program of array operations. Nothing here needs LLVM.

`tracer` records a `program` from NumPy code, and `simplify` shortens it.
"""
