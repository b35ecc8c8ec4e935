"""A prediction as text."""

from otce.metrics.prediction.interval import Prediction


def figure(prediction: Prediction) -> str:
    """An accuracy in percent, or an R²."""
    return f"{prediction.accuracy:z.3f}" if prediction.is_r2 else f"{prediction.accuracy:.1%}"


def interval(prediction: Prediction) -> str:
    """Its 90% interval, in the unit of `figure`."""
    return " to ".join(f"{end:z.3f}" if prediction.is_r2 else f"{100 * end:.1f}" for end in prediction.interval())
