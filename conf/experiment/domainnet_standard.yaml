# @package _global_
defaults:
  - /protocol/domainnet@_global_
  - _self_

name: domainnet_standard

# Tan, Li and Huang, CVPR 2021, Table 1.
published:
  clipart: { otce: 0.969, leep: 0.919, nce: 0.787, h_score: 0.864 }
  painting: { otce: 0.968, leep: 0.886, nce: 0.812, h_score: 0.858 }
  quickdraw: { otce: 0.963, leep: 0.942, nce: 0.935, h_score: 0.843 }
  real: { otce: 0.972, leep: 0.892, nce: 0.851, h_score: 0.870 }
  sketch: { otce: 0.960, leep: 0.952, nce: 0.954, h_score: 0.882 }
