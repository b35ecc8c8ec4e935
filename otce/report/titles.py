"""The names of the metrics and the transfer methods as a report shows them."""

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
METHOD_TITLES = {
    "maml": "MAML",
    "matchingnet": "MatchingNet",
    "protonet": "ProtoNet",
    "relationnet": "RelationNet",
    "finetune": "Plain finetune",
    "otce_published": "OTCE, as published",
    "control": "Control",
    "otce_finetune": "OTCE, tuned",
    "retrain_head": "Retrained head",
}


def title(metric: str) -> str:
    """A metric's name in print. A user's metric keeps the name of its column."""
    return _TITLES.get(metric, metric)


def method_title(method: str) -> str:
    """A transfer method's name in print. A user's method keeps the name of its recipe."""
    return METHOD_TITLES.get(method, method)
