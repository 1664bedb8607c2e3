"""Arrays in, arrays out: moments, kernels, landmarks and eigensolvers."""
