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
  - callbacks: null
  - budget: full
  - experiment: demo
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

# For ground_truth=finetune.
finetune:
  epochs: ${budgeted:100,5}
  batch_size: 32
  optimiser: sgd
  learning_rate: 1e-3
  weight_decay: 1e-4
  schedule: cosine
  augment: { stretch: 1.2, zoom_in: 1.3, flip: "${pretrain.flip}" }
fusion:
  tasks: ${budgeted:50,20}
  target_alone_epochs: ${budgeted:100,10}

hydra:
  help:
    # otce.cli.help adds the settings.
    header: |
      Run a transferability study: pretrain a source on each domain, transfer it to
      tasks from the others, and see how well each score predicts the accuracy.

        otce-train                                                  rendered data, no download
        otce-train data.root=my/domains                             <domain>/<class>/<image>
        otce-train experiment=source data.root=my/images            one source, from <class>/<image>
        otce-train experiment=office31_standard data.root=office31  the OTCE paper's protocol
        otce-train debug=fast                                       every stage on a few batches

      Add --help to any of these for the settings of that job. Auxiliary tasks are the few target tasks whose
      measured accuracy fits OTCE's weights.

      == Groups (group=option) ==
      experiment: demo, folder, source, camvid_segmentation, and office31_ or domainnet_ with standard, fixed_size,
        fewshot, fewshot_finetune, selection, fusion, auxiliary or metrics
      data: rendered, folder, office31, domainnet, camvid
      tasks: standard, fixed_size, fewshot
      metrics: paper, all
      backbone: resnet18, timm, conv4, lenet
      callbacks: early_stopping
      budget: full, cpu
      trainer: auto, cpu, gpu
      logger: csv, wandb, none
      hydra/launcher, with -m: joblib, slurm
