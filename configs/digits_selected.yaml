# The input keys at work: scale each image, take logarithms, and keep some of the pixels.
# The model stores all of this, and does it again to new data. docs/inputs.md lists every key.
input:
  path: example:digits
  exclude: [0, 7, 56, 63]   # the corners, by position; a table's columns go by name
  normalize: 100            # each row then sums to 100
  log1p: true
  missing: drop             # a row with a gap would get scores of NaN

steps:
  - method: pca
    n_components: 0.9

output:
  path: ../results/digits_selected.zarr
  include: [reconstruction] # in the input's units: normalize and log1p are undone
