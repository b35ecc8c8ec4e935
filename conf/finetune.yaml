defaults:
  - finetune_schema
  - shared
  - _self_
  - trainer: auto
  - logger: csv
  - callbacks: null
  - budget: full
  - experiment: fewshot_demo
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

recipes:
  # The poster's two recipes. It gives no settings: these are our reading.
  finetune:
    finetune: &plain { steps: 300, learning_rate: 1e-4 }
    transport: &absolute { epsilon: 0.1 }
  otce_published:
    stage: { epochs: 1, learning_rate: 1e-4 }
    finetune: *plain
    transport: *absolute
  retrain_head:
    head: { start: retrained }

hydra:
  help:
    template: |
      Transfer a source to a target, with or without OTCE.

        otce-finetune                                                 few-shot episodes on rendered data
        otce-finetune source=resnet18.tv_in1k target=my/images        <class>/<image>; saves the model
        otce-finetune experiment=mnist_omniglot data.root=data        the poster's benchmark

      For the settings on your own images: otce-finetune experiment=own_images --help

      == Groups (group=option) ==
      experiment: fewshot_demo, own_images, mnist_omniglot, caltech101_miniimagenet
      budget: full, cpu
      trainer: auto, cpu, gpu
      logger: csv, wandb, none
      hydra/launcher, with -m: joblib, slurm

      == Settings (key=value) ==
      $CONFIG
