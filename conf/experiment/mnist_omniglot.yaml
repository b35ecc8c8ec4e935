# @package _global_
name: mnist_omniglot
near_copies: count
data:
  name: mnist_omniglot
  title: MNIST to Omniglot
  how_to_get: >-
    data.root must hold MNIST/raw/ and omniglot-py/images_{background,evaluation}/<alphabet>/<character>/,
    as torchvision.datasets.MNIST and Omniglot leave them with download=True.
image_size: 28
backbones: [lenet, conv4]
methods: [maml, matchingnet, protonet, relationnet, finetune, otce_published, control, otce_finetune]
episodes:
  count: ${budgeted:600,100}
pretrain:
  epochs: ${budgeted:20,3}
  batch_size: 64
  learning_rate: 3e-3
  weight_decay: 0.01
  schedule: cosine
  augment: { rotation: 15, shear: 0.2, zoom_in: 1.2, zoom_out: 1.2, shift: 0.1 }
meta:
  episodes: ${budgeted:40000,500}
  maml:
    first_order: ${budgeted:false,true}

recipes:
  otce_published:
    # An epoch of MNIST is 235 steps.
    stage:
      epochs: ${budgeted:1,0}
      steps: ${budgeted:0,60}
  otce_finetune:
    head: { start: class_means, views: 8 }
    finetune:
      steps: 300
      learning_rate: 3e-3
      schedule: cosine
      augment: { rotation: 15, shear: 0.2, stretch: 1.3, zoom_in: 1.2, zoom_out: 1.2, shift: 0.1, warp: 0.04 }
    entropy_weight: 1.0
    transport: { source: features, relative: true, epsilon: 0.1 }

# The poster on OTCE-based finetuning (arXiv 2207.05510): accuracy and half-width in percent.
published:
  conv4:
    maml: [88.60, 1.14]
    matchingnet: [87.92, 1.10]
    protonet: [83.11, 1.34]
    relationnet: [69.35, 1.62]
    finetune: [91.30, 0.95]
    otce_published: [92.32, 0.87]
  lenet:
    finetune: [86.11, 1.10]
    otce_published: [90.52, 0.94]
