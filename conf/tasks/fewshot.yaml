setting: fewshot
shots: 10
