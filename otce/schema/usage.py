"""Which settings a job leaves unread, so that typing one is an error and not a silent nothing."""

from collections.abc import Iterable, Iterator
from dataclasses import fields

from otce.errors import InputError
from otce.schema.evaluate import EvaluateConfig
from otce.schema.finetune import CONTROL, META_LEARNERS, TUNED, FinetuneConfig
from otce.schema.labelling import LABELLING_KEYS
from otce.schema.predict import PredictConfig
from otce.schema.recipe import with_controls
from otce.schema.study import StudyConfig
from otce.schema.trainer import TRAINER_ARGUMENTS

type Config = StudyConfig | FinetuneConfig | EvaluateConfig | PredictConfig
# Settings or whole sections, and why they are not read.
type _Unread = Iterator[tuple[Iterable[str], str]]

# The sections of `finetune.py` that one's own images have no use for.
BENCHMARK_SECTIONS = ("data", "episodes", "pretrain", "meta", "published", "keep_sources")


def require_used(keys: Iterable[str], jobs: Iterable[Config]) -> None:
    """Raises for any of the dotted `keys` that none of the jobs reads. It stops at the first jobs that read all."""
    reasons = dict.fromkeys(keys, "")
    for config in jobs:
        unread = {name: reason for names, reason in unread_settings(config) for name in names}
        reasons = {key: unread[name] for key in reasons for name in unread if f"{key}.".startswith(f"{name}.")}
        if not reasons:
            return
    for key, reason in reasons.items():
        if reason:
            raise InputError(f"{key} would change nothing, because {reason}")


def unread_settings(config: Config) -> _Unread:
    """The keys of the settings and sections that the job does not read, each group with the reason."""
    if config.logger.name != "wandb":
        yield [f"logger.{one.name}" for one in fields(config.logger) if one.name != "name"], "it needs logger=wandb"
    if isinstance(config, StudyConfig):
        yield from _in_study(config)
        return
    if isinstance(config, PredictConfig):
        yield [f"trainer.{name}" for name in ("devices", *TRAINER_ARGUMENTS)], "predicting trains nothing"
        yield ["recompute", "near_copies"], "predicting caches nothing and draws no split"
        yield ["budget", "target_type"], "the model decides it"
        return
    yield ["budget.pretrain_epochs"], "it is for train.py"
    if config.image_size not in (None, config.budget.image_size):
        yield ["budget.image_size"], "image_size is given"
    if isinstance(config, FinetuneConfig):
        yield from _in_finetuning(config)
        return
    if not config.is_search:
        yield ["shortlist"], "the shortlist is searched only with a target and no sources"
    if config.sources or config.target:
        yield [f"trainer.{name}" for name in ("devices", *TRAINER_ARGUMENTS)], "a ranking trains nothing"
    if not (config.sources or config.target or config.runs):
        yield LABELLING_KEYS, "it is for your own images, and no target is given"
    elif config.sources and config.target is None:
        yield ["columns"], "features come in no table"
    if config.runs:
        ranking = {one.name for one in fields(config)} - {"runs", "output_dir", "logger", "cache_dir", "trainer"}
        yield ranking, "a merge takes its settings from the jobs"


def _in_study(config: StudyConfig) -> _Unread:
    if config.recipe:
        yield ["head"], f"ground_truth={config.ground_truth} starts from the default head, and trains by finetune.*"
    read = with_controls([config.ground_truth], config.recipes)
    if "finetune" not in read:
        yield ["finetune"], "it needs ground_truth=finetune"
    yield [f"recipes.{name}" for name in config.recipes.keys() - read], "ground_truth does not name that recipe"
    yield ["pretrain.augment.zoom_in", "pretrain.augment.flip"], "pretrain.smallest_crop and pretrain.flip set it"
    for section, analysis in (("fusion", "fusion"), ("published_selection", "selection")):
        if analysis not in config.analyses:
            yield [section], f"analyses does not list {analysis}"
    if not config.data.rendered:
        yield ["data.rendered_images_per_class"], "the data are not rendered"
    if config.segmentation or (config.data.rendered and not config.data.datasets):
        yield LABELLING_KEYS, "it is for the classes of your own images"
    if not config.data.archives:
        yield ["data.url"], f"{config.data.title} cannot be downloaded"
    if config.budget.pretrain_epochs != config.pretrain.epochs:
        yield ["budget.pretrain_epochs"], "pretrain.epochs does not follow it here"
    if config.budget.image_size != config.backbone.image_size:
        yield ["budget.image_size"], "backbone.image_size does not follow it here"
    if config.only_pretrain:
        transfers = ["tasks", "ground_truth", "head", "finetune", "analyses", "fusion", "solver", "metrics", "recipes"]
        others = ["source_domain", "data.domains", "segmentation", "published", "published_selection"]
        yield transfers + others, "this run only pretrains one source"
    elif config.segmentation:
        classifiers = ["backbone", "pretrain", "tasks", "published", "budget.image_size", "budget.pretrain_epochs"]
        yield classifiers, "a study of segmenters follows segmentation.*"
        yield ["near_copies"], "a sequence is split in time, and its near copies are only counted"


def _in_finetuning(config: FinetuneConfig) -> _Unread:
    methods = {method for name in config.backbones for method in config.methods_of(name)} or {config.method}
    methods = with_controls(methods, config.recipes)
    for name, recipe in config.recipes.items():
        prefix = f"recipes.{name}"
        if name == TUNED and TUNED not in methods and CONTROL in methods:
            yield [f"{prefix}.transport", f"{prefix}.entropy_weight"], "the control has no transport term"
        elif name not in methods:
            yield [prefix], f"neither method nor methods names the recipe {name}: is it misspelt?"
            continue
        # The head's views have the finetuning's augmentation, even if that has no steps.
        for phase, read in (("stage", ()), ("finetune", ("augment",))):
            if not (settings := getattr(recipe, phase)).runs:
                unread = {one.name for one in fields(settings)} - {"steps", "epochs", *read}
                yield [f"{prefix}.{phase}.{key}" for key in unread], f"{prefix}.{phase}.steps is 0"
        if not recipe.may_use_source:
            yield [f"{prefix}.transport"], f"the recipe {name} has no stage, entropy_weight or coupled head"
    if not config.is_benchmark:
        yield (
            BENCHMARK_SECTIONS,
            f"it is for the few-shot benchmarks, and your images train by recipes.{config.method}.*",
        )
        if config.recipes[config.method].is_tuned_head:
            yield ["ship"], f"method={config.method} finetunes nothing"
        if methods.isdisjoint((TUNED, CONTROL)):
            yield ["bolder_attempts"], f"only {TUNED}, {CONTROL} and recipes that start from them make further attempts"
        return
    own = ["bolder_attempts", "ship", "refit", "export", "split", "budget.image_size"]
    yield own, "it is for your own images, and this is a benchmark"
    if config.data.name == "custom":
        yield ["data.root", "data.split"], "data.source and data.target give the images"
    else:
        yield LABELLING_KEYS, "it is for your own images, and the benchmark's labels are fixed"
    if "maml" not in methods:
        yield ["meta.maml"], "methods does not list maml"
    if methods.isdisjoint(META_LEARNERS):
        yield ["meta"], "no meta-learner runs"
