"""Running compiled work.

A kernel or a matrix product becomes a `job`, which is a table of independent tasks. `scheduler`
shares those among the thread pool of `threads`, and `replay` repeats the jobs of a training step.
"""
