defaults:
  - study_schema
  - _self_
  - data: rendered
  - backbone: resnet18
  - metrics: paper
  - tasks: standard
  - trainer: auto
  - logger: csv
  - budget: full
  - experiment: demo
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

cache_dir: ${oc.env:OTCE_CACHE_DIR,'~/.cache/otce'}

hydra:
  # Results go to output_dir, so Hydra needs no folder of its own.
  run:
    dir: .
  sweep:
    dir: outputs/sweeps/${now:%Y-%m-%d_%H-%M-%S}
    subdir: .
  output_subdir: null
  help:
    template: |
      Run a transferability study: pretrain a source on each domain, transfer it to
      tasks from the others, and see how well each score predicts the accuracy.

        otce-train                                                  rendered data, no download
        otce-train data.root=my/domains                             <domain>/<class>/<image>
        otce-train experiment=office31_standard data.root=office31  the paper's protocol

      == Groups (group=option) ==
      $APP_CONFIG_GROUPS
      == Settings (key=value) ==
      $CONFIG
