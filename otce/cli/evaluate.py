"""`otce-evaluate`: rank sources for a target, or merge finished runs."""

import sys
from pathlib import Path

from otce.cli.job import debugged, output_folder, running
from otce.cli.launch import launch
from otce.errors import IncompleteError, InputError, listing
from otce.schema.evaluate import EvaluateConfig
from otce.store.keys import digest
lazy from otce.cli.merge import merge
lazy from otce.report.text import as_text
lazy from otce.studies.ranking.demo import demo_target_and_sources
lazy from otce.studies.ranking.report import EXPORTS, export_ranking, ranking_rows, remarks
lazy from otce.studies.ranking.study import Ranking


def evaluate(config: EvaluateConfig) -> Path:
    """Ranks or merges, and writes the exports. Returns their folder."""
    with debugged(config) as config:
        return merge(config) if config.runs else _rank(config)


def _rank(config: EvaluateConfig) -> Path:
    target = config.target
    if not (sources := config.sources):
        target, sources = demo_target_and_sources(config)
        print(
            "No target is given, so this ranks three small sources for rendered letters. --help says how to rank yours."
        )
    ranking = Ranking(target, sources, config)
    # Once a failed candidate is repaired, the same command may replace what it wrote.
    unfinished = ranking.identity
    try:
        output_folder(config, unfinished, EXPORTS, ranking).check()
    except InputError:
        # It may hold this very ranking, which only the candidates themselves can tell.
        output_folder(config, digest(unfinished, ranking.candidate_keys()), EXPORTS, ranking).check()
    result = ranking.run()
    identity = unfinished if result.failures else digest(unfinished, {one.name: one.key for one in result.scores})
    with running(config, identity, EXPORTS, ranking, unfinished) as job, job.writing() as folder:
        export_ranking(result, config, folder)
        job.result.extend([*remarks(result, config.balanced), f"\n{as_text(ranking_rows(result, config.balanced))}"])
    if result.failures:
        raise IncompleteError(f"the others are ranked, but these failed:{listing(result.failures)}")
    return folder


def main() -> None:
    """The command."""
    launch(evaluate, EvaluateConfig, "evaluate", sys.argv[1:])
