# @package _global_
defaults:
  - timm
  - _self_

backbone:
  name: resnet18.tv_in1k
