"""Decides the loops, their order, their threads and their memory.

`plan` runs the passes: `fuse`, `layout`, `phases`, `recompute`, `memory` and `prefetch`.
"""
