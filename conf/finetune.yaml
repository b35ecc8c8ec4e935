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
    # otce.cli.help adds the settings.
    header: |
      Transfer a source to a target, with or without OTCE.

        otce-finetune                                                 few-shot episodes on rendered data
        otce-finetune source=resnet18.tv_in1k target=my/images        <class>/<image>; saves the model
        otce-finetune source=outputs/my-ranking target=my/images      the same from a ranking's winner
        otce-finetune experiment=mnist_omniglot data.root=data        a published benchmark (arXiv 2207.05510)
        otce-finetune experiment=fewshot data.source=a data.target=b  episodes on your own images
        otce-finetune recipes.mine.finetune.steps=50 recipes.mine.control=finetune 'methods=[mine]'
                                                                      your own method, paired with a control

      Add --help to any of these for the settings of that job.

      == Groups (group=option) ==
      experiment: fewshot_demo, fewshot, own_images, mnist_omniglot, caltech101_miniimagenet
      callbacks: early_stopping
      budget: full, cpu
      trainer: auto, cpu, gpu
      logger: csv, wandb, none
      hydra/launcher, with -m: joblib, slurm
