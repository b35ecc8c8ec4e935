# @package _global_
defaults:
  - override /data: camvid

name: camvid_segmentation
segmentation:
  steps: ${budgeted:3000,300}
  draws: ${budgeted:10,3}
