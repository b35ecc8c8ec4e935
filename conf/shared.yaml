# What every command sets.
cache_dir: ${oc.env:OTCE_CACHE_DIR,'~/.cache/otce'}

hydra:
  # Results go to output_dir, so Hydra needs no folder of its own.
  run:
    dir: .
  sweep:
    # A sweep that -m starts is named by its arguments, so that the same command continues it.
    dir: outputs/sweep
    subdir: .
  output_subdir: null
  callbacks:
    sweep:
      _target_: otce.cli.callback.SweepCallback
