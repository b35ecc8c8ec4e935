# @package _global_
defaults:
  - override /backbone: conv4

name: demo
analyses: [selection, auxiliary]
pretrain:
  classes: 12
  # A mirrored letter is another shape.
  flip: false
  smallest_crop: 0.7
tasks:
  count: 20
  min_classes: 5
  max_classes: 25
  auxiliary_fraction: 0.15
