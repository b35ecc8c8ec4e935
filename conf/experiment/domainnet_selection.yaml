# @package _global_
defaults:
  - domainnet_standard
  - _self_

name: domainnet_selection
analyses: [selection]

# Tan, Li and Huang, CVPR 2021, Table 2.
published_selection:
  otce: { clipart: 41.1, painting: 93.3, quickdraw: 97.8, real: 100.0, sketch: 100.0 }
  leep: { clipart: 31.1, painting: 26.7, quickdraw: 5.6, real: 97.8, sketch: 100.0 }
  nce: { clipart: 41.1, painting: 94.4, quickdraw: 2.2, real: 100.0, sketch: 100.0 }
