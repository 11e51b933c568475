"""Linear algebra on SciPy's BLAS and LAPACK: matrix `products`, and `cholesky` factors."""
