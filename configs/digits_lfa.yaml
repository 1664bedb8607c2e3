# Local feature analysis of handwritten digits: 12 filters, each centred on one pixel.
#   dimred run configs/digits_lfa.yaml

input:
  path: example:digits

steps:
  - method: lfa
    n_components: 12        # the positions to keep
    n_modes: 30             # the principal components behind the filters; more are more local

output:
  path: ../results/digits_lfa.zarr
  if_exists: replace
  include: [reconstruction_error]
