# @package _global_
defaults:
  - office31_selection
  - _self_
  - override /metrics: all

name: office31_metrics
