# Fit a model and its control limits, without scores. nightly_append.yaml applies it.
#   dimred run configs/monthly_refit.yaml

input:
  path: example:wine          # in earnest, the good history: data/*.parquet

steps:
  - method: pca
    n_components: 5
    standardize: true         # the columns have different units

output:
  path: ../results/monthly_refit.zarr
  if_exists: replace          # the old model stays until the new one is whole
  scores: false
  limits: 0.99                # 1% of the training rows lie above each limit
