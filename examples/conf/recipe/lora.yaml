# @package recipes
# It starts from the settings of its control, and the table gives the paired difference between the two.
lora:
  control: finetune
  module:
    _target_: examples.lora.LoRA
    rank: 4
  finetune:
    learning_rate: 1e-3
