"""`otce.rank`: a ranking from Python."""

import warnings
from collections.abc import Mapping, Sequence
from os import fspath
from pathlib import Path
from typing import Any

import pandas as pd

from otce.report.text import records
from otce.schema.evaluate import PREDICTED, EvaluateConfig
from otce.schema.labelling import ColumnsConfig
from otce.schema.run import BudgetConfig
from otce.schema.shipped import shipped
from otce.schema.solver import SolverConfig
from otce.schema.trainer import TrainerConfig
from otce.store.files import default_cache_dir
from otce.studies.ranking.study import Ranking
from otce.studies.ranking.table import forecast_table


def rank(
    target: Any,
    sources: Any = None,
    *,
    target_type: str | None = None,
    no_label: Any = None,
    columns: Mapping[str, Any] | None = None,
    balanced: bool = False,
    rank_by: str = PREDICTED,
    image_size: int | None = None,
    budget: str = "full",
    race: bool | None = None,
    max_parameters: float | None = None,
    max_latency_ms: float | None = None,
    metrics: Mapping[str, str | None] | None = None,
    max_samples: int = EvaluateConfig.max_samples,
    max_source_samples: int = EvaluateConfig.max_source_samples,
    near_copies: str = EvaluateConfig.near_copies,
    seed: int = 0,
    cache_dir: str | Path | None = None,
    recompute: Sequence[str] = (),
    accelerator: str = "auto",
    precision: str = TrainerConfig.precision,
    batch_size: int = TrainerConfig.batch_size,
    **solver: Any,
) -> pd.DataFrame:
    """One row for each of `sources`, best first, with the accuracy to expect of a head retrained on `target`.

    `target` is a folder of classes, a list of paths and labels, a torch Dataset or a LightningDataModule. It may be
    None if every source is features.
    `sources` lists timm names, saved sources, modules, features files or `Candidate`s, or maps names to them.
    Without it, the built-in shortlist is searched.
    A candidate that fails gets a row with its `error`, and a warning. Other keywords are the solver's.
    """
    config = EvaluateConfig(
        seed=seed,
        near_copies=near_copies,
        cache_dir=fspath(cache_dir or default_cache_dir()),
        recompute=[recompute] if isinstance(recompute, str) else list(recompute),
        trainer=TrainerConfig(accelerator=accelerator, precision=precision, batch_size=batch_size),
        target_type=target_type,
        no_label=no_label,
        columns=ColumnsConfig.of(columns or {}),
        balanced=balanced,
        rank_by=rank_by,
        budget=(sizes := BudgetConfig(**shipped("budget", budget))),
        image_size=image_size or sizes.image_size,
        shortlist=shipped("shortlist", "built_in"),
        race=race,
        max_parameters=max_parameters,
        max_latency_ms=max_latency_ms,
        max_samples=max_samples,
        max_source_samples=max_source_samples,
        metrics=dict(metrics or {}),
        solver=SolverConfig(**solver),
    )
    ranking = Ranking(target, sources, config)
    result = ranking.run()
    for failure in result.failures:
        warnings.warn(failure, stacklevel=2)
    forecast = records(forecast_table(result.scores))
    result.table.attrs |= {"notes": result.notes, "forecast": forecast, "cache": ranking.cache.ledger.lines()}
    return result.table
