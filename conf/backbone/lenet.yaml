# @package _global_
backbone:
  name: lenet
pretrain:
  epochs: 30
  learning_rate: 3e-3
