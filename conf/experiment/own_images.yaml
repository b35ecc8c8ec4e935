# @package _global_
name: own_images

recipes:
  otce_finetune:
    head: { start: class_means, sharpness: 5, learning_rate: 1e-3, retuned: true }
    finetune:
      steps: 50
      epochs: 10
      batch_size: 16
      learning_rate: null
      label_smoothing: 0.1
      weight_decay: 0.01
      schedule: cosine
      batch_norm: frozen
      augment: { rotation: 10, stretch: 1.2, zoom_in: 1.3, shift: 0.05 }
    entropy_weight: 1.0
    transport: { source: features, relative: true, epsilon: 0.05 }
  retrain_head:
    head: { start: tuned }
