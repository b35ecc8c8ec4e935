"""The settings of `finetune.py`: few-shot episodes, or one's own folder."""

from dataclasses import dataclass, field, replace

from otce.config.checks import (
    inside,
    require,
    require_at_least,
    require_choice,
    require_image_size,
    require_positive,
    require_run_name,
    require_shard,
)
from otce.config.recipe import PhaseConfig, RecipeConfig
from otce.config.run import CACHE_DIR, BudgetConfig, LoggerConfig, TrainerConfig, require_stages
from otce.errors import InputError

META_LEARNERS = ("maml", "matchingnet", "protonet", "relationnet")
TUNED, CONTROL = "otce_finetune", "control"
BENCHMARKS = ("rendered", "mnist_omniglot", "caltech101_miniimagenet")


@dataclass
class BenchmarkDataConfig:
    name: str = "rendered"
    title: str = "Rendered data"
    root: str | None = None
    how_to_get: str = ""
    split: str = "test"

    def __post_init__(self) -> None:
        require_choice("data.name", self.name, BENCHMARKS)
        require_choice("data.split", self.split, ("validation", "test"))
        require(
            not (self.name == "rendered" and self.root),
            "data.root",
            "unset without an experiment such as mnist_omniglot (your own images go in target=)",
            self.root,
        )


@dataclass
class EpisodesConfig:
    count: int = 100
    ways: int = 5
    shots: int = 5
    queries: int = 15

    def __post_init__(self) -> None:
        require_at_least("episodes.count", self.count, 1)
        require_at_least("episodes.ways", self.ways, 2)
        require_at_least("episodes.shots", self.shots, 1)
        require_at_least("episodes.queries", self.queries, 1)


@dataclass
class MamlConfig:
    steps: int = 5
    test_steps: int = 10
    learning_rate: float = 0.01
    first_order: bool = False

    def __post_init__(self) -> None:
        require_at_least("meta.maml.steps", self.steps, 1)
        require_at_least("meta.maml.test_steps", self.test_steps, 1)
        require_positive("meta.maml.learning_rate", self.learning_rate)


@dataclass
class MetaConfig:
    backbone: str = "conv4"
    episodes: int = 40000
    learning_rate: float = 1e-3
    maml: MamlConfig = field(default_factory=MamlConfig)

    def __post_init__(self) -> None:
        require_at_least("meta.episodes", self.episodes, 1)
        require_positive("meta.learning_rate", self.learning_rate)


@dataclass
class SplitConfig:
    """The shares of one's own images that are held out, where the folder gives no split."""

    validation: float = 0.15
    test: float = 0.2

    def __post_init__(self) -> None:
        usable = self.validation > 0 and self.test > 0 and self.validation + self.test < 1
        require(usable, "split.validation and split.test", "positive, with a sum under 1", (self.validation, self.test))


@dataclass
class FinetuneConfig:
    name: str = "finetune"
    seed: int = 0
    output_dir: str | None = None
    cache_dir: str = CACHE_DIR
    recompute: list[str] = field(default_factory=list)  # stages whose cached results are not to be used
    keep_sources: bool = False  # use cached sources that earlier code trained
    image_size: int | None = None
    recipes: dict[str, RecipeConfig] = field(default_factory=dict)

    # One's own data.
    source: str | None = None
    source_images: str | None = None
    target: str | None = None
    method: str = TUNED
    bolder_attempts: int = 2
    split: SplitConfig = field(default_factory=SplitConfig)

    # A benchmark.
    data: BenchmarkDataConfig = field(default_factory=BenchmarkDataConfig)
    # This job takes the episodes whose number leaves `shard` when divided by `shards`.
    shard: int = 0
    shards: int = 1
    backbones: list[str] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)
    episodes: EpisodesConfig = field(default_factory=EpisodesConfig)
    pretrain: PhaseConfig = field(default_factory=PhaseConfig)
    meta: MetaConfig = field(default_factory=MetaConfig)
    # Backbone to method to the accuracy and the half-width of its interval, in percent.
    published: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    trainer: TrainerConfig = field(default_factory=TrainerConfig)
    logger: LoggerConfig = field(default_factory=LoggerConfig)
    budget: BudgetConfig = field(default_factory=BudgetConfig)

    def __post_init__(self) -> None:
        require_run_name("name", self.name)
        require_stages(self.recompute, self.keep_sources)
        require(self.trainer.devices == 1, "trainer.devices", "1 for finetuning", self.trainer.devices)
        require_at_least("bolder_attempts", self.bolder_attempts, 0)
        require_shard(self.shard, self.shards, self.episodes.count if self.is_benchmark else 1)
        require_image_size("image_size", self.image_size)
        for name, recipe in self.recipes.items():
            require_run_name("a recipe's name", name)
            require(name not in META_LEARNERS, "a recipe's name", "none of the meta-learners'", name)
            with inside(f"recipes.{name}"):
                recipe.check()
        if TUNED in self.recipes:
            self._add_control()
        if self.is_benchmark:
            self._check_benchmark()
        else:
            require(bool(self.source), "source", "a saved source's folder or a timm name", self.source)
            require(
                bool(self.target), "target", "a folder of <class>/<image>, or a list of paths and labels", self.target
            )
            require_choice("method", self.method, self.recipes)
            require(not self.methods, "methods", "unset for your own images, where method names one", self.methods)

    def _add_control(self) -> None:
        """Derived, so that no change to the tuned recipe can leave the two unmatched."""
        tuned, name = self.recipes[TUNED], f"recipes.{TUNED}.stage.epochs"
        require(not tuned.stage.epochs, name, "0: give stage.steps, which the control matches", tuned.stage.epochs)
        control = self.recipes.setdefault(CONTROL, derived := tuned.without_transport())
        # A merge reads the control back from a job's stored settings. Its transport settings are never used.
        if replace(control, transport=derived.transport) != derived:
            raise InputError(f"the control is {TUNED} without the transport term: change recipes.{TUNED} instead")

    @property
    def is_benchmark(self) -> bool:
        return bool(self.backbones)

    def _check_benchmark(self) -> None:
        for key in ("source", "source_images", "target"):
            require(getattr(self, key) is None, key, f"unset in the benchmark {self.name}", getattr(self, key))
        require(self.method == TUNED, "method", "unset in a benchmark, where methods lists them", self.method)
        for key, names in (("backbones", self.backbones), ("methods", self.methods)):
            require(0 < len(names) == len(set(names)), key, "a list without repeats", names)
        for method in self.methods:
            require_choice("each of methods", method, (*self.recipes, *META_LEARNERS))
        if "relationnet" in self.methods:
            require(self.meta.backbone == "conv4", "meta.backbone", "conv4 for relationnet", self.meta.backbone)
        require(any(map(self.methods_of, self.backbones)), "backbones", "a list with meta.backbone", self.backbones)
        require(self.image_size is not None, "image_size", "given for a benchmark", None)
        with inside("pretrain"):
            self.pretrain.check()
        require(self.pretrain.runs, "pretrain.steps or pretrain.epochs", "at least 1", 0)

    def methods_of(self, backbone: str) -> list[str]:
        return [method for method in self.methods if method in self.recipes or backbone == self.meta.backbone]
