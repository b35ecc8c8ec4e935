# @package _global_
defaults:
  - /protocol/office31@_global_
  - _self_
  - override /tasks: fewshot

name: office31_fewshot

# Tan, Li and Huang, CVPR 2021, Table 1.
published:
  amazon: { otce: 0.840, leep: 0.803, nce: 0.793, h_score: 0.640 }
  dslr: { otce: 0.933, leep: 0.923, nce: 0.930, h_score: 0.413 }
  webcam: { otce: 0.927, leep: 0.920, nce: 0.926, h_score: 0.277 }
