"""Linear algebra on SciPy's BLAS and LAPACK: matrix `products`, and `cholesky` factors.

`dots` and `triangles` take their place at the small sizes where they are slow.
"""
