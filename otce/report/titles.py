"""The metrics' names as a report shows them."""

_TITLES = {
    "predicted_accuracy": "Predicted accuracy",
    "probe_accuracy": "Predicted, by the probes alone",
    "otce": "OTCE",
    "f_otce": "F-OTCE",
    "leep": "LEEP",
    "nce": "NCE",
    "h_score": "H-score",
    "jc_otce": "JC-OTCE",
    "negative_divergence": "-Sinkhorn divergence",
    "logme": "LogME",
    "regularised_h_score": "Regularised H-score",
    "gbc": "GBC",
    "transrate": "TransRate",
    "sfda": "SFDA",
    "knn": "k-NN",
    "class_count": "-log(classes)",
}


def title(metric: str) -> str:
    return _TITLES.get(metric, metric)
