defaults:
  - evaluate_schema
  - shared
  - _self_
  - shortlist: built_in
  - metrics: paper
  - trainer: auto
  - logger: csv
  - budget: full
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

image_size: ${budget.image_size}

hydra:
  help:
    # otce.cli.help adds the settings.
    header: |
      Rank candidate models for your labelled images, or merge the jobs of a sweep.

        otce-evaluate                                                                   rendered data, no download
        otce-evaluate target=my/images budget=cpu                                       searches the shortlist
        otce-evaluate target=my/images 'sources=[resnet18.tv_in1k,resnet50.a1_in1k]'    <class>/<image>, or a CSV
        otce-evaluate runs=outputs/my-sweep                                             one report from many jobs

      == Where a table is ambiguous ==
      columns.label=diagnosis                     also columns.path, columns.split and columns.group
      no_label=-1                                 the label of rows that have none
      target_type=classes                         each number, or each list of tags, is a class; or regression

      == An entry of sources ==
      resnet18.tv_in1k                            a timm model
      outputs/.../sources/amazon                  a saved source or a finetuned model
      {model:resnet18,weights:my.pt}              your own weights
      {model:resnet18.tv_in1k,images:my/source}   with its source images, for OTCE
      {features:target.npz,source_features:source.npz}, or target.npz alone

      == The shortlist ==
      shortlist.mine=hf-hub:me/my-model           adds a model
      shortlist.resnet50=null                     leaves one out

      == Groups (group=option) ==
      shortlist: built_in
      metrics: paper, all
      budget: full, cpu
      trainer: auto, cpu, gpu
      logger: csv, wandb
