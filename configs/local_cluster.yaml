# PCA on two worker processes of this machine. See docs/clusters.md.
# Threads, the default, are quicker on one machine; this tries a job out before it goes to a cluster.
input:
  path: example:digits

steps:
  - method: pca
    n_components: 16

output:
  path: ../results/local_cluster.zarr
  if_exists: replace

compute:
  cluster: local   # or a running scheduler: tcp://host:8786, or {scheduler_file: scheduler.json}
  workers: 2
  memory: 1GB      # for each worker
