# LDA of 178 wines from three cultivars: the two directions that best tell them apart.
#   dimred run configs/wine_lda.yaml

input:
  path: example:wine        # an example brings its labels; for your own table, add `labels: COLUMN`

steps:
  - method: lda
    n_components: 2         # at most the classes less one
    # shrinkage: auto       # for few rows and many features

output:
  path: ../results/wine_lda.zarr
  if_exists: replace
  include: [prediction]     # the likeliest class
