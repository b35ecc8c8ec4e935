# @package _global_
# What the DomainNet experiments share.
defaults:
  - override /data: domainnet

near_copies: count
budget:
  image_size: ${budgeted:null,64}
pretrain:
  classes: 44
  max_images_per_class: ${budgeted:null,50}
tasks:
  min_classes: 10
  max_classes: 100
  max_images_per_class: ${budgeted:100,20}
