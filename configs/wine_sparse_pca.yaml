# Sparse PCA of 13 measurements of wines: each component uses only a few of them.
#   dimred run configs/wine_sparse_pca.yaml

input:
  path: example:wine

steps:
  - method: sparse_pca
    n_components: 3
    standardize: true       # the measurements have different units
    alpha: 4                # larger is sparser; with standardize, keep it well below sqrt(rows)

output:
  path: ../results/wine_sparse_pca.zarr
  if_exists: replace
