# @package _global_
backbone:
  name: conv4
pretrain:
  epochs: 12
  learning_rate: 3e-3
