"""The paper's Figure 7: how many auxiliary tasks does OTCE need, and what does each difference add?

An auxiliary task is a target task whose measured accuracy fits OTCE's weights, and on which no score is judged.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from otce.metrics.fitted import OTCE
from otce.store.keys import derive_seed
from otce.studies.statistics import FEWEST_TASKS, pearson

DRAWS = 100
_COUNTS = (0, 3, 5, 10, 20, 40, 100, 200)


def auxiliary_table(transfers: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Pearson r for each source and score, as the median and the 5th and 95th percentiles of `DRAWS` draws.

    A draw sets a random half of the source's tasks aside to judge on, and takes the auxiliary ones from the rest.
    """
    records = [
        {"source": source, **record}
        for source, rows in transfers.groupby("source", sort=False)
        for record in _draws(rows, np.random.default_rng(derive_seed(seed, "auxiliary draws")))
    ]
    groups = pd.DataFrame(records).groupby(["source", "score", "auxiliary_tasks"], sort=False)["pearson"]
    parts = {"pearson": 0.5, "pearson_low": 0.05, "pearson_high": 0.95}
    return pd.DataFrame({name: groups.quantile(share) for name, share in parts.items()}).reset_index()


def _draws(rows: pd.DataFrame, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    values = rows[["domain_difference", "task_difference", "accuracy"]].to_numpy(float)
    for _ in range(DRAWS):
        judged, pool = np.split(rng.permutation(values), [max(FEWEST_TASKS, len(values) // 2)])
        domain, task, accuracy = judged.T
        for name, score in (("domain_difference", -domain), ("task_difference", -task)):
            yield {"score": name, "auxiliary_tasks": 0, "pearson": pearson(score, accuracy)}
        for count in (count for count in _COUNTS if count <= len(pool)):
            score = (OTCE.fit(*pool[:count].T) if count else OTCE()).predict(domain, task).numpy()
            yield {"score": "otce", "auxiliary_tasks": count, "pearson": pearson(score, accuracy)}
