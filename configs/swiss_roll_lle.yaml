# Locally linear embedding unrolls a swiss roll, and keeps each neighbourhood's shape.
#   dimred run configs/swiss_roll_lle.yaml

input:
  path: example:swiss_roll

steps:
  - method: lle
    n_components: 2
    n_neighbors: 12
    max_samples: auto       # rows in the eigenproblem; any others are blends of their neighbours

output:
  path: ../results/swiss_roll_lle.zarr
  if_exists: replace
