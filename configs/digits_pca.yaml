# PCA of 1,797 handwritten digits of 64 pixels each.
#   dimred run configs/digits_pca.yaml
# For your own data, change input.path, or add --set input.path=my_data.zarr.

input:
  path: example:digits      # a file, folder, glob or URL; relative to this file

steps:
  - method: pca
    n_components: 0.95      # a share of the variance; or a whole number, or all

output:
  path: ../results/digits_pca.zarr
  if_exists: replace        # an unchanged job is never run twice, whatever this says
