# @package _global_
defaults:
  - /protocol/office31@_global_
  - _self_
  - override /tasks: fixed_size

name: office31_fixed_size
tasks:
  min_classes: 15
  max_classes: ${.min_classes}
