# @package _global_
defaults:
  - override /data: folder

name: folder
analyses: [selection, auxiliary]
