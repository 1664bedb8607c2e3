# Kernel PCA pulls apart two interleaved half circles, which no straight line separates.
#   dimred run configs/moons_kernel_pca.yaml

input:
  path: example:moons

steps:
  - method: kernel_pca
    n_components: 2
    kernel: rbf             # or poly, sigmoid, laplacian, cosine, linear
    gamma: 15               # auto takes it from the data's spread
    n_landmarks: 256        # more are closer to exact kernel PCA, and slower

output:
  path: ../results/moons_kernel_pca.zarr
