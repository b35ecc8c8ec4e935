# @package _global_
defaults:
  - /protocol/domainnet@_global_
  - _self_
  - override /tasks: fewshot

name: domainnet_fewshot

# Tan, Li and Huang, CVPR 2021, Table 1. Our copy of it lacks clipart's H-score.
published:
  clipart: { otce: 0.920, leep: 0.843, nce: 0.713 }
  painting: { otce: 0.924, leep: 0.812, nce: 0.737, h_score: 0.807 }
  quickdraw: { otce: 0.852, leep: 0.836, nce: 0.825, h_score: 0.786 }
  real: { otce: 0.937, leep: 0.787, nce: 0.744, h_score: 0.814 }
  sketch: { otce: 0.922, leep: 0.886, nce: 0.884, h_score: 0.834 }
