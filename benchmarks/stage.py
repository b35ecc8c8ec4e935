"""The solver's share of a step of the OTCE stage: the four-block net at 256 x 25, on both benchmarks' images."""

import argparse
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

from benchmarks.configs import configure
from benchmarks.timing import median_seconds, print_header, print_row, timed
from otce.cli.memory import reuse_freed_memory
from otce.metrics.loss import OTCELoss
from otce.report.text import duration
from otce.schema.finetune import FinetuneConfig
from otce.schema.recipe import StageConfig
from otce.studies.fewshot.study import FewShotStudy
from otce.training.fit import Fitter
from otce.training.transfer import Transfer

_STEPS = 20


def _measure(config: FinetuneConfig) -> tuple[float, float]:
    """The seconds of a step, and of the loss and its backward pass on the same features."""
    study, fitter = FewShotStudy(config), Fitter(config.trainer)
    source, _ = study.source("conv4", fitter)
    recipe = replace(config.recipes["otce_published"], stage=StageConfig(steps=_STEPS))
    stage = partial(Transfer, source, study.episodes.draw(0).support, recipe, 0, fitter, "", study.images)
    problems: list[Any] = []
    details = OTCELoss.details

    def recorded(loss: OTCELoss, zs: Any, ys: Any, zt: Any, yt: Any) -> Any:
        problems.append(partial(loss, zs[0].detach().requires_grad_(), ys[0], zt[0].detach().requires_grad_(), yt[0]))
        return details(loss, zs, ys, zt, yt)

    # This first run also decodes the images.
    with patch.object(OTCELoss, "details", recorded):
        stage().run_stage()
    solving = median_seconds(lambda: [problem().backward() for problem in problems])
    return timed(stage().run_stage)[0] / _STEPS, solving / _STEPS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stage", description=__doc__)
    parser.add_argument("overrides", nargs="*", help="as for finetune.py: data.root=...")
    overrides = [*parser.parse_args().overrides, "budget=cpu", "data.split=validation"]
    reuse_freed_memory()
    print_header("Images", "A step", "The loss, forward and backward", "Share")
    for experiment in ("mnist_omniglot", "caltech101_miniimagenet"):
        config = configure("finetune", FinetuneConfig, [f"experiment={experiment}", *overrides])
        step, solving = _measure(config)
        print_row(
            f"{config.data.title}, {config.image_size} px", duration(step), duration(solving), f"{solving / step:.1%}"
        )


if __name__ == "__main__":
    main()
