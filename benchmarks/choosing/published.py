"""The scores beside the published accuracies of torchvision's ImageNet models after full finetuning."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

import otce
from benchmarks.choosing.draws import RIVALS
from benchmarks.choosing.order import tau
from benchmarks.choosing.targets import extract, features_file
from benchmarks.timing import print_header, print_row

# From the code of SFDA (Shao et al. 2022), and the model_selection example of the Transfer Learning Library.
FINETUNED = pd.DataFrame.from_dict(
    {
        "resnet34.tv_in1k": (81.94, 91.15, None, None),
        "resnet50.tv_in1k": (82.80, 91.98, 84.5, 91.8),
        "resnet101.tv_in1k": (84.88, 92.38, 87.0, 93.1),
        "resnet152.tv_in1k": (85.66, 93.10, 87.6, 93.2),
        "densenet121.tv_in1k": (82.75, 91.50, 84.8, 91.9),
        "densenet169.tv_in1k": (84.26, 92.51, 85.0, 92.5),
        "densenet201.tv_in1k": (84.88, 93.14, 86.0, 93.4),
        "inception_v3.tv_in1k": (81.49, 92.75, 86.6, 94.3),
    },
    orient="index",
    columns=pd.MultiIndex.from_product([["SFDA", "TLlib"], ["cifar100", "caltech101"]]),
)


def print_published(root: Path, folder: Path, models: Sequence[str]) -> None:
    """The fixed order is that of the same table's other data set."""
    targets, scorers = ("cifar100", "caltech101"), {"Predicted": otce.predicted_accuracy, **RIVALS}
    extract(root, folder, targets, models)
    print_header("Published by", "Target", "Models", *scorers, "Fixed order")
    for target, other in (targets, targets[::-1]):
        stored = {model: np.load(features_file(folder, target, model)) for model in models}
        scores = pd.DataFrame(
            {
                name: {model: float(score(*one.values())) for model, one in stored.items()}
                for name, score in scorers.items()
            }
        )
        for paper in ("SFDA", "TLlib"):
            table = FINETUNED[paper].loc[list(models)].dropna()
            orders = scores.loc[table.index].assign(fixed=table[other])
            taus = (f"{tau(table[target].to_numpy(), orders[name].to_numpy()):.2f}" for name in orders)
            print_row(paper, target, str(len(table)), *taus)
