# The fitted `otce` column is always there.
f_otce: otce.metrics.plugin.f_otce
leep: otce.metrics.plugin.leep
nce: otce.metrics.plugin.nce
h_score: otce.metrics.plugin.h_score
