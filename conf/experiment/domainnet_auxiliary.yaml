# @package _global_
defaults:
  - domainnet_standard
  - _self_

name: domainnet_auxiliary
analyses: [auxiliary]
