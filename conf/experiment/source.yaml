# @package _global_
defaults:
  - override /data: folder

name: source
only_pretrain: true
data:
  test_fraction: 0.1
pretrain:
  # A mirror can change the class, as of a letter or a road sign.
  flip: false
