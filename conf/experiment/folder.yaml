# @package _global_
defaults:
  - override /data: folder

name: folder
analyses: [selection, auxiliary]
pretrain:
  # A mirror can change the class, as of a letter or a road sign.
  flip: false
