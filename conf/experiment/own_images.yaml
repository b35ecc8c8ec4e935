# @package _global_
name: own_images

recipes:
  otce_finetune:
    head: { start: validated, learning_rate: 1e-3 }
    finetune:
      steps: 150
      epochs: 10
      batch_size: 32
      learning_rate: 1e-4
      weight_decay: 0.01
      schedule: cosine
      batch_norm: frozen
      augment: { rotation: 10, stretch: 1.2, zoom_in: 1.3, shift: 0.05 }
    entropy_weight: 1.0
    transport: { source: features, relative: true, epsilon: 0.05 }
  retrain_head:
    head: { start: tuned }
