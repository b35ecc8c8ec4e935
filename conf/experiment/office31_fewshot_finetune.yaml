# @package _global_
defaults:
  - /protocol/office31@_global_
  - _self_
  - override /tasks: fewshot

name: office31_fewshot_finetune
ground_truth: finetune
tasks:
  count: ${budgeted:100,30}

# Tan, Li and Huang, CVPR 2021, Table 1.
published:
  amazon: { otce: 0.319, leep: 0.210, nce: 0.204, h_score: 0.173 }
  dslr: { otce: 0.939, leep: 0.865, nce: 0.896, h_score: 0.186 }
  webcam: { otce: 0.947, leep: 0.875, nce: 0.883, h_score: -0.002 }
