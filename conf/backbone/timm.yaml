# @package _global_
backbone:
  name: ???
  pretrained: true
  image_size: ${budget.image_size}
pretrain:
  epochs: ${budget.pretrain_epochs}
