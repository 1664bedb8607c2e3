# Independent components in the feature space of an RBF kernel.
#   dimred run configs/circles_kernel_ica.yaml

input:
  path: example:circles

steps:
  - method: kernel_ica
    n_components: 3
    kernel: rbf             # it takes the parameters of kernel_pca and of ica
    gamma: 15

output:
  path: ../results/circles_kernel_ica.zarr
  if_exists: replace
