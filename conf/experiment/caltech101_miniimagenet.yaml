# @package _global_
name: caltech101_miniimagenet
near_copies: count
data:
  name: caltech101_miniimagenet
  title: Caltech-101 to miniImageNet
  how_to_get: >-
    data.root must hold caltech101/101_ObjectCategories/<class>/, as torchvision.datasets.Caltech101 leaves it, and
    miniimagenet/ with images/, val.csv and test.csv (Ravi and Larochelle's split) or with val/<class>/ and test/<class>/.
image_size: 84
backbones: ${budgeted:[conv4,resnet18],[conv4]}
methods: [maml, matchingnet, protonet, relationnet, finetune, otce_published, control, otce_finetune]
episodes:
  count: ${budgeted:600,30}
pretrain:
  epochs: ${budgeted:200,30}
  batch_size: 32
  learning_rate: 2e-3
  weight_decay: 0.05
  schedule: cosine
  augment: { rotation: 10, stretch: 1.3, zoom_in: 2.0, shift: 0.05, colour: 0.3, flip: true }
meta:
  episodes: ${budgeted:40000,100}
  maml:
    first_order: ${budgeted:false,true}

recipes:
  finetune:
    finetune: &plain
      steps: ${budgeted:300,100}
  otce_published:
    finetune: *plain
  # On the validation classes, no finetuning of the backbone beat leaving it frozen.
  otce_finetune:
    head: { start: class_means, views: 16, shrinkage: 0.3, coupled: true }
    finetune:
      augment: { stretch: 1.3, zoom_in: 1.7, colour: 0.1, flip: true }
    transport: { relative: true, epsilon: 0.02 }

# The poster on OTCE-based finetuning (arXiv 2207.05510): accuracy and half-width in percent.
published:
  conv4:
    maml: [28.23, 0.44]
    matchingnet: [44.75, 1.30]
    protonet: [50.40, 1.35]
    relationnet: [29.55, 0.61]
    finetune: [49.49, 1.27]
    otce_published: [51.36, 1.33]
  resnet18:
    finetune: [48.48, 1.39]
    otce_published: [50.02, 1.34]
