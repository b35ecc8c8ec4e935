defaults:
  - predict_schema
  - shared
  - _self_
  - trainer: auto
  - logger: csv
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  help:
    # otce.cli.help adds the settings.
    header: |
      Predict new images with a saved model. Where they have labels, also measure it.

        otce-predict model=outputs/my-model images=new/images      every image in the folder, at any depth
        otce-predict model=outputs/my-model images=new.csv         a list of paths, with or without labels

      == Where a table is ambiguous ==
      columns.label=diagnosis                     also columns.path and columns.group
      no_label=-1                                 the label of rows that have none

      == Groups (group=option) ==
      trainer: auto, cpu, gpu
      logger: csv, wandb
