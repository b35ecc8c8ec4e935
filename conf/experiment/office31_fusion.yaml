# @package _global_
defaults:
  - office31_fewshot
  - _self_

name: office31_fusion
analyses: [fusion]
