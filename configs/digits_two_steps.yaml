# Two steps: PCA drops the noise, and kernel PCA reduces its scores.
#   dimred run configs/digits_two_steps.yaml

input:
  path: example:digits

steps:
  - method: pca
    n_components: 30
  - method: kernel_pca
    n_components: 8
    n_landmarks: 256

output:
  path: ../results/digits_two_steps.zarr
  include: [reconstruction]   # the scores mapped back through both steps, as 64 pixels

compute:
  memory: 1GB                 # `dimred plan` says how much of it the job takes
