name: cpu
image_size: 128
pretrain_epochs: 10
