# @package _global_
# Episodes of your own data.source and data.target, with the demo's recipes.
defaults:
  - fewshot_demo
  - _self_

name: fewshot
data:
  name: custom
  title: Your data
  how_to_get: Each is a folder of <class>/<image>, a list, or a torch Dataset or LightningDataModule as module:function.
image_size: 32
backbones: [conv4]
methods: [protonet, finetune, otce_published, control, otce_finetune]
episodes:
  count: ${budgeted:600,30}
pretrain:
  epochs: ${budgeted:40,10}
meta:
  backbone: conv4
  episodes: ${budgeted:40000,500}
recipes: {}
