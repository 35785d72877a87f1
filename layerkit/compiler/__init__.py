"""A program in, machine code out. It knows array operations, and no layer or optimizer.

A program passes through `loops`, `schedule`, `emit` and `runtime`, in that order.
"""
