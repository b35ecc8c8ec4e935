# @package _global_
defaults:
  - /protocol/domainnet@_global_
  - _self_
  - override /tasks: fixed_size

name: domainnet_fixed_size
tasks:
  min_classes: 50
  max_classes: ${.min_classes}

# Tan, Li and Huang, CVPR 2021, Table 1.
published:
  clipart: { otce: 0.757, leep: 0.614, nce: 0.535, h_score: -0.599 }
  painting: { otce: 0.712, leep: 0.480, nce: 0.418, h_score: -0.541 }
  quickdraw: { otce: 0.352, leep: 0.213, nce: 0.269, h_score: -0.288 }
  real: { otce: 0.639, leep: 0.465, nce: 0.440, h_score: -0.100 }
  sketch: { otce: 0.435, leep: 0.381, nce: 0.427, h_score: -0.302 }
