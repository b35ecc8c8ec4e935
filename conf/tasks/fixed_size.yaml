setting: fixed_size
min_classes: 10
max_classes: ${.min_classes}
