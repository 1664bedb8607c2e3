# Score the files that are new since last night, and count the rows beyond the model's limits.
#   dimred run configs/monthly_refit.yaml     (first, for the model)
#   dimred run configs/nightly_append.yaml
# Scores of two models are never mixed: after a refit, run this once with
# --set output.if_exists=replace. See docs/scheduling.md.

input:
  path: example:wine          # in earnest, a folder that gains files: data/*.parquet

model: ../results/monthly_refit.zarr

output:
  path: ../results/nightly_append.zarr
  if_exists: append
  include: [t2, reconstruction_error]
