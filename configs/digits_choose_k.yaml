# Choose how many principal components to keep, by how well held-out digits are recognised.
#   dimred run configs/digits_choose_k.yaml
#   dimred inspect results/digits_choose_k.zarr

input:
  path: example:digits      # for your own table, add `labels: COLUMN`

steps:
  - method: pca             # cross_validate sets its n_components

cross_validate:
  candidates: [2, 4, 8, 16, 32, 48]
  folds: 5
  learner: lda              # or ridge, for a label that is a quantity

output:
  path: ../results/digits_choose_k.zarr
  if_exists: replace
