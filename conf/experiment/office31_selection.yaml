# @package _global_
defaults:
  - office31_standard
  - _self_

name: office31_selection
analyses: [selection]
