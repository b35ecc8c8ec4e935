# @package _global_
defaults:
  - override /data: folder

name: source
only_pretrain: true
data:
  test_fraction: 0.1
