# @package _global_
defaults:
  - domainnet_selection
  - _self_
  - override /metrics: all

name: domainnet_metrics
