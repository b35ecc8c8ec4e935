# @package _global_
defaults:
  - domainnet_fewshot
  - _self_

name: domainnet_fusion
analyses: [fusion]
fusion:
  target: real
