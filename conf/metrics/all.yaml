defaults:
  - paper
  - _self_

jc_otce: otce.metrics.plugin.jc_otce
negative_divergence: otce.metrics.plugin.negative_divergence
logme: otce.metrics.plugin.logme
regularised_h_score: otce.metrics.plugin.regularised_h_score
gbc: otce.metrics.plugin.gbc
transrate: otce.metrics.plugin.transrate
sfda: otce.metrics.plugin.sfda
knn: otce.metrics.plugin.knn
class_count: otce.metrics.plugin.class_count
