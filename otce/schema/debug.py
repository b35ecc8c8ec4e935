"""`debug=fast`: the same job, cut down to a few images, batches and tasks."""

import copy

from otce.schema.evaluate import EvaluateConfig
from otce.schema.finetune import FinetuneConfig
from otce.schema.run import CommandConfig
from otce.schema.study import StudyConfig

_IMAGES_PER_CLASS = 10


def image_limit(config: CommandConfig) -> int | None:
    """The most images of each class and split that the job reads, or None for all."""
    if not config.debug:
        return None
    episodes = config.episodes if isinstance(config, FinetuneConfig) and config.is_benchmark else None
    return _IMAGES_PER_CLASS + (episodes.shots + episodes.queries if episodes else 0)


def cut_down[C: CommandConfig](config: C, cache_dir: str) -> C:
    """A copy that runs every stage briefly, with a scratch `cache_dir`."""
    small = copy.deepcopy(config)
    small.name, small.cache_dir = f"{config.name}-debug", cache_dir
    for name, value in (("max_epochs", 1), ("limit_train_batches", 2), ("limit_val_batches", 2)):
        setattr(small.trainer, name, small.trainer.arguments.get(name, value))
    if isinstance(small, EvaluateConfig):
        small.max_samples = small.max_source_samples = 128
    elif isinstance(small, FinetuneConfig):
        small.episodes.count = max(2, small.shards)
        for recipe in small.recipes.values():
            recipe.head.views = 1
    elif isinstance(small, StudyConfig):
        # The fewest that leave three tasks to fit OTCE on, and three to judge it on.
        small.tasks.count = max(6, small.shards)
        small.tasks.auxiliary_fraction = 0.5 if small.tasks.auxiliary_fraction else 0
        small.head.epochs = small.fusion.tasks = 2
        small.data.rendered_images_per_class = _IMAGES_PER_CLASS
        if pixels := small.segmentation:
            pixels.widths, pixels.frames, pixels.pixels, pixels.draws = pixels.widths[:1], 2, 200, 1
    return small
