"""What compiled kernels are built from: Numba's options, SIMD vectors and thread limits."""
