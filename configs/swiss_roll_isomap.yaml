# Isomap unrolls a swiss roll, and keeps the distances along it.
#   dimred run configs/swiss_roll_isomap.yaml

input:
  path: example:swiss_roll

steps:
  - method: isomap
    n_components: 2
    n_neighbors: 8          # too many cut across the folds; too few break the graph apart
    max_samples: auto       # rows in the graph; any others are placed by their neighbours in it

output:
  path: ../results/swiss_roll_isomap.zarr
  if_exists: replace
