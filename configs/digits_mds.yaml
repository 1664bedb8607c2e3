# Classical scaling of handwritten digits by their city-block distances.
#   dimred run configs/digits_mds.yaml

input:
  path: example:digits

steps:
  - method: mds
    n_components: 2
    metric: cityblock       # any of SciPy's; precomputed if the input is a square table
    n_landmarks: auto       # all of up to 2,500 rows, which is exact

output:
  path: ../results/digits_mds.zarr
  if_exists: replace
