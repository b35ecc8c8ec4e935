defaults:
  - study_schema
  - shared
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

hydra:
  help:
    template: |
      Run a transferability study: pretrain a source on each domain, transfer it to
      tasks from the others, and see how well each score predicts the accuracy.

        otce-train                                                  rendered data, no download
        otce-train data.root=my/domains                             <domain>/<class>/<image>
        otce-train experiment=office31_standard data.root=office31  the paper's protocol

      == Groups (group=option) ==
      experiment: demo, folder, office31_standard
      data: rendered, folder, office31
      backbone: resnet18, timm, conv4, lenet
      budget: full, cpu
      trainer: auto, cpu, gpu
      logger: csv, none

      == Settings (key=value) ==
      $CONFIG
