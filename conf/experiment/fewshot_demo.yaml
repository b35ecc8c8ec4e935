# @package _global_
name: fewshot_demo
image_size: 28
backbones: [lenet]
methods: [maml, matchingnet, protonet, finetune, otce_published, control, otce_finetune]
episodes:
  count: 10
pretrain:
  epochs: 40
  batch_size: 32
  learning_rate: 3e-3
  weight_decay: 0.01
  schedule: cosine
  augment: { rotation: 15, shear: 0.2, zoom_in: 1.2, zoom_out: 1.2, shift: 0.1, colour: 0.3 }
meta:
  backbone: lenet
  episodes: 100

recipes:
  otce_finetune:
    head: { start: class_means, views: 8 }
    finetune:
      steps: 300
      learning_rate: 3e-3
      schedule: cosine
      augment: { rotation: 15, shear: 0.2, stretch: 1.3, zoom_in: 1.2, zoom_out: 1.2, shift: 0.1, warp: 0.04 }
    entropy_weight: 1.0
    transport: { source: features, relative: true, epsilon: 0.1 }
