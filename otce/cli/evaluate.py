"""`otce-evaluate`: rank sources for a target, or merge finished runs."""

import os
import sys
from pathlib import Path

from otce.cli.job import debugged, output_folder, running
from otce.cli.launch import launch
from otce.errors import IncompleteError, InputError, listing
from otce.schema.evaluate import EvaluateConfig
from otce.store.files import user_path
from otce.store.keys import digest
lazy from otce.cli.merge import merge
lazy from otce.report.text import as_text
lazy from otce.studies.ranking.advice import finetuning_command, outlook, recommendation
lazy from otce.studies.ranking.demo import demo_target_and_sources
lazy from otce.studies.ranking.report import EXPORTS, export_ranking
lazy from otce.studies.ranking.rows import main_table, remarks, shown_names
lazy from otce.studies.ranking.study import Ranking


def evaluate(config: EvaluateConfig) -> Path:
    """Ranks or merges, and writes the exports. Returns their folder."""
    with debugged(config) as config:
        return merge(config) if config.runs else _rank(config)


def _rank(config: EvaluateConfig) -> Path:
    target, sources = config.target, config.sources or None
    if not (target or sources):
        target, sources = demo_target_and_sources(config)
        print(
            "No target is given, so this ranks three small sources for rendered letters. --help says how to rank yours."
        )
    ranking = Ranking(target, sources, config)
    # Once a failed candidate is repaired, or a missing one downloads, the same command may replace what it wrote.
    unfinished = ranking.identity
    try:
        output_folder(config, unfinished, EXPORTS, ranking).check()
    except InputError:
        # It may hold this very ranking, which only the candidates themselves can tell.
        output_folder(config, digest(unfinished, ranking.candidate_keys()), EXPORTS, ranking).check()
    result = ranking.run()
    identity = unfinished if result.is_unfinished else digest(unfinished, {one.name: one.key for one in result.scores})
    with running(config, identity, EXPORTS, ranking, unfinished) as job, job.writing() as folder:
        command = _next_command(config, folder) if config.target and result.scores[0].values["image_size"] else ""
        export_ranking(result, config, ranking.cache, folder, command)
        advice = ["".join(parts) for parts in recommendation(result, shown_names(result), config)]
        advice += filter(None, [outlook(result, config.max_samples), command and f"To finetune it: {command}"])
        table = as_text(main_table(result, config).rows)
        job.result.extend([*remarks(result, config), "\n".join(["", table, "", *advice])])
    if result.failures:
        raise IncompleteError(f"the others are ranked, but these failed:{listing(result.failures)}")
    return folder


def _next_command(config: EvaluateConfig, folder: Path) -> str:
    """Started the way this one was, from the same folder."""
    script = Path(sys.argv[0]).with_name("finetune.py")
    is_script = Path(sys.argv[0]).name == "evaluate.py"
    program = [_from_here(sys.orig_argv[0]), _from_here(script)] if is_script else ["otce-finetune"]
    is_path = isinstance(config.target, str) and user_path(config.target).exists()
    return finetuning_command(
        program, _from_here(folder), _from_here(config.target) if is_path else config.target, config
    )


def _from_here(path: str | Path) -> str:
    """A page that is shared should show no more of this machine's folders than the command needs."""
    return os.path.relpath(path) if Path(path).is_absolute() else str(path)


def main() -> None:
    """The command."""
    launch(evaluate, EvaluateConfig, "evaluate", sys.argv[1:])
