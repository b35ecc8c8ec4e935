# One GPU a job. Add your cluster's hydra.launcher.partition and hydra.launcher.account.
defaults:
  - submitit_slurm

name: otce
timeout_min: 240
cpus_per_task: 8
gpus_per_node: 1
mem_gb: 32
array_parallelism: 32
# A job that runs out of time is requeued, and goes on from the cache.
max_num_timeout: 20
signal_delay_s: 60
