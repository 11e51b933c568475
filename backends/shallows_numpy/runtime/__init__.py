"""Running compiled work.

A kernel or a matrix product becomes a `job`, which is a table of independent tasks. `scheduler`
shares those among the thread pool of `threads`. `recording` runs a training step or a whole epoch
once on `recorded` arrays, so that a `tape` of its jobs can be repeated without Python.
"""
