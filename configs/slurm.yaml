# Kernel PCA on workers that the run submits to Slurm, and cancels when it ends.
# It needs `sbatch` and the extra `cluster`. See docs/clusters.md; pbs, sge and lsf are written alike.
input:
  path: example:digits   # a real input must be visible from every node, as must the output

steps:
  - method: kernel_pca
    n_components: 8
    n_landmarks: 256

output:
  path: ../results/slurm.zarr
  if_exists: replace

compute:
  workers: 2             # one job each; work starts as soon as the first is running
  memory: 1GB            # for each worker, and what each job asks for
  cluster:
    slurm:
      cores: 1           # threads of each worker; 8 to 32 suit real data
      walltime: "00:30:00"
      # queue: normal
      # account: my-project
      # interface: ib0
      # log_directory: ../results/logs
      # job_script_prologue: [module load python]
    wait: 1800           # seconds without any worker before the run gives up
