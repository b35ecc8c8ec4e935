# @package _global_
# What the Office-31 experiments share.
defaults:
  - override /data: office31

near_copies: count
pretrain:
  classes: 15
tasks:
  min_classes: 10
  max_classes: 31
