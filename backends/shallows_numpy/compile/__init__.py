"""Compiling a traced formula to machine code.

`layout` chooses the loops for a call's arrays, and `passes` decides what each loop computes.
`kernel` prints them with `ir`, `operations` and `memory`, and `compiler` hands the text to LLVM.
`cache` keeps the result for later processes.
"""
