# Kernel LDA separates two concentric circles, which no straight line does.
#   dimred run configs/circles_kernel_lda.yaml

input:
  path: example:circles

steps:
  - method: kernel_lda
    kernel: rbf
    gamma: auto
    n_landmarks: 256
    regularization: 0.1     # raise it if new rows are predicted worse than the training rows

output:
  path: ../results/circles_kernel_lda.zarr
  if_exists: replace
  include: [prediction]
