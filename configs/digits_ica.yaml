# Eight independent components of handwritten digits.
#   dimred run configs/digits_ica.yaml

input:
  path: example:digits

steps:
  - method: ica
    n_components: 8
    fun: logcosh            # or exp, or cube
    max_iter: 200

output:
  path: ../results/digits_ica.zarr
  if_exists: replace
