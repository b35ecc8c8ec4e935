# @package _global_
defaults:
  - /protocol/domainnet@_global_
  - _self_
  - override /tasks: fewshot

name: domainnet_fewshot_finetune
ground_truth: finetune
tasks:
  count: ${budgeted:100,10}

# Tan, Li and Huang, CVPR 2021, Table 1.
published:
  clipart: { otce: 0.699, leep: 0.333, nce: 0.153, h_score: 0.406 }
  painting: { otce: 0.766, leep: 0.414, nce: 0.309, h_score: 0.554 }
  quickdraw: { otce: 0.663, leep: 0.623, nce: 0.635, h_score: 0.607 }
  real: { otce: 0.854, leep: 0.288, nce: 0.226, h_score: 0.511 }
  sketch: { otce: 0.681, leep: 0.514, nce: 0.526, h_score: 0.481 }
