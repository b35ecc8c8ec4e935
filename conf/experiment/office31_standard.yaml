# @package _global_
defaults:
  - /protocol/office31@_global_
  - _self_

name: office31_standard

# Tan, Li and Huang, CVPR 2021, Table 1.
published:
  amazon: { otce: 0.829, leep: 0.805, nce: 0.796, h_score: 0.590 }
  dslr: { otce: 0.880, leep: 0.857, nce: 0.849, h_score: 0.441 }
  webcam: { otce: 0.863, leep: 0.811, nce: 0.804, h_score: 0.489 }
