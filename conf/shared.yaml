# What every command sets.
cache_dir: ${oc.env:OTCE_CACHE_DIR,'~/.cache/otce'}

hydra:
  # Results go to output_dir, so Hydra needs no folder of its own.
  run:
    dir: .
  sweep:
    dir: outputs/sweeps/${now:%Y-%m-%d_%H-%M-%S}
    subdir: .
  output_subdir: null
