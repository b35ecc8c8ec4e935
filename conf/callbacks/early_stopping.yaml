# Stops a fit once three validations in a row bring no lower loss. The fit then ends with its best weights.
early_stopping:
  _target_: lightning.pytorch.callbacks.EarlyStopping
  monitor: val_loss
  patience: 3
