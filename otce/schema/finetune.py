"""The settings of `finetune.py`: few-shot episodes, or one's own folder."""

from dataclasses import dataclass, field, replace
from typing import Any

from otce.errors import InputError
from otce.schema.checks import (
    inside,
    require,
    require_at_least,
    require_choice,
    require_image_size,
    require_positive,
    require_shard,
)
from otce.schema.model import Candidate
from otce.schema.phase import PhaseConfig
from otce.schema.training import TrainingConfig

META_LEARNERS = ("maml", "matchingnet", "protonet", "relationnet")
TUNED, CONTROL = "otce_finetune", "control"
BEST, FINETUNED = "best", "finetuned"
BENCHMARKS = ("rendered", "custom", "mnist_omniglot", "caltech101_miniimagenet")


@dataclass
class BenchmarkDataConfig:
    """The source and the target of a few-shot benchmark."""

    name: str = "rendered"
    """Which pair of data sets to read."""
    title: str = "Rendered data"
    """The benchmark's name in reports."""
    root: str | None = None
    """The folder that holds both data sets."""
    source: Any = None
    """Your own source images: a folder, a table, or a torch Dataset or LightningDataModule as module:function."""
    target: Any = None
    """Your own images that the episodes are drawn from, in the same forms."""
    how_to_get: str = ""
    """What an error says when the data are missing."""
    split: str = "test"
    """The target's classes: test, or validation for tuning."""

    def __post_init__(self) -> None:
        require_choice("data.name", self.name, BENCHMARKS)
        require_choice("data.split", self.split, ("validation", "test"))
        for key, value in (("source", self.source), ("target", self.target)):
            require(value is None or self.name == "custom", f"data.{key}", "unset without experiment=fewshot", value)
        require(
            not (self.name == "rendered" and self.root),
            "data.root",
            "unset without an experiment such as mnist_omniglot (your own images go in target=)",
            self.root,
        )


@dataclass
class EpisodesConfig:
    """The few-shot tasks."""

    count: int = 100
    """The number of episodes."""
    ways: int = 5
    """Classes an episode."""
    shots: int = 5
    """Training images of each class."""
    queries: int = 15
    """Test images of each class."""

    def __post_init__(self) -> None:
        require_at_least("episodes.count", self.count, 1)
        require_at_least("episodes.ways", self.ways, 2)
        require_at_least("episodes.shots", self.shots, 1)
        require_at_least("episodes.queries", self.queries, 1)


@dataclass
class MamlConfig:
    """MAML's inner loop."""

    steps: int = 5
    """Gradient steps on a support set in meta-training."""
    test_steps: int = 10
    """The same on the target's episodes."""
    learning_rate: float = 0.01
    """The size of those steps."""
    first_order: bool = False
    """Leave out the second derivatives."""

    def __post_init__(self) -> None:
        require_at_least("meta.maml.steps", self.steps, 1)
        require_at_least("meta.maml.test_steps", self.test_steps, 1)
        require_positive("meta.maml.learning_rate", self.learning_rate)


@dataclass
class MetaConfig:
    """The training of the meta-learners, on episodes of the source."""

    backbone: str = "conv4"
    """The one of backbones that they run on."""
    episodes: int = 40000
    """Training episodes."""
    learning_rate: float = 1e-3
    """The peak learning rate."""
    maml: MamlConfig = field(default_factory=MamlConfig)

    def __post_init__(self) -> None:
        require_at_least("meta.episodes", self.episodes, 1)
        require_positive("meta.learning_rate", self.learning_rate)

    @property
    def phase(self) -> PhaseConfig:
        """The training of a meta-learner, with one episode a step."""
        return PhaseConfig(self.episodes, learning_rate=self.learning_rate, schedule="cosine")


@dataclass
class SplitConfig:
    """The shares of one's own images that are held out, where the folder gives no split."""

    validation: float = 0.33
    """The share of the training images in each of the folds on which finetuning must beat the frozen head."""
    test: float = 0.2
    """The share of each class that the accuracy is measured on."""

    def __post_init__(self) -> None:
        require(0 < self.test < 1, "split.test", "above 0 and under 1", self.test)
        require(0 <= self.validation < 1, "split.validation", "at least 0 and under 1", self.validation)


@dataclass
class FinetuneConfig(TrainingConfig):
    """The settings of `finetune.py`. With `backbones` it runs a few-shot benchmark, and otherwise one finetuning."""

    name: str = "finetune"
    image_size: int | None = None
    """The side of the images, in pixels."""

    source: Any = None
    """The model to start from: a ranking's folder for its winner, or any model that a ranking's sources take."""
    source_images: Any = None
    """The labelled images that the source was trained on, for the transport term."""
    target: Any = None
    """Your labelled images: a folder, a table, or a torch Dataset or LightningDataModule as module:function."""
    method: str = TUNED
    """The recipe to finetune by."""
    bolder_attempts: int = 1
    """Further attempts, each at five times the learning rate, for as long as each beats the one before."""
    ship: str = BEST
    """best keeps the frozen source unless finetuning beats it on validation images. finetuned never keeps it."""
    refit: bool = True
    """Once the accuracy is measured, train again with the test images too, unless the data give them as such."""
    export: list[str] = field(default_factory=list)
    """Further formats to write the model in, which load without this package: [timm,onnx]."""
    split: SplitConfig = field(default_factory=SplitConfig)

    data: BenchmarkDataConfig = field(default_factory=BenchmarkDataConfig)
    backbones: list[str] = field(default_factory=list)
    """The networks to pretrain on the source: conv4, lenet, timm names or module:function."""
    methods: list[str] = field(default_factory=list)
    """The recipes and meta-learners to compare. A recipe brings its control."""
    episodes: EpisodesConfig = field(default_factory=EpisodesConfig)
    pretrain: PhaseConfig = field(default_factory=PhaseConfig)
    meta: MetaConfig = field(default_factory=MetaConfig)
    published: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """Published accuracies with the half-widths of their intervals, in percent, by backbone and method."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_at_least("bolder_attempts", self.bolder_attempts, 0)
        require_choice("ship", self.ship, (BEST, FINETUNED))
        can_choose = self.split.validation > 0 or self.ship == FINETUNED
        require(can_choose, "split.validation", f"above 0, unless ship={FINETUNED} leaves nothing to choose", 0)
        require_shard(self.shard, self.shards, self.episodes.count if self.is_benchmark else 1)
        require_image_size("image_size", self.image_size)
        if TUNED in self.recipes:
            self._add_control()
        for name, recipe in self.recipes.items():
            require(name not in META_LEARNERS, "a recipe's name", "none of the meta-learners'", name)
            if recipe.control is not None:
                others = [other for other in (*self.recipes, *META_LEARNERS) if other != name]
                require_choice(f"recipes.{name}.control", recipe.control, others)
        if self.is_benchmark:
            self._check_benchmark()
        else:
            require(bool(self.source), "source", "a model, or a ranking's folder", self.source)
            require(
                bool(self.target), "target", "a folder of <class>/<image>, or a list of paths and labels", self.target
            )
            require(Candidate.of(self.source).model is not None, "source", "a model, and not features", self.source)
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
        """Whether the job runs few-shot episodes."""
        return bool(self.backbones)

    @property
    def is_on_own_images(self) -> bool:
        """Whether the job makes one model of a user's images."""
        return not self.is_benchmark

    def _check_benchmark(self) -> None:
        for key in ("source", "source_images", "target"):
            require(getattr(self, key) is None, key, f"unset in the benchmark {self.name}", getattr(self, key))
        require(self.method == TUNED, "method", "unset in a benchmark, where methods lists them", self.method)
        for key, names in (("backbones", self.backbones), ("methods", self.methods)):
            require(0 < len(names) == len(set(names)), key, "a list without repeats", names)
        for method in (waiting := list(self.methods)):
            require_choice("each of methods", method, (*self.recipes, *META_LEARNERS))
            if method in self.recipes and (control := self.recipes[method].control) and control not in self.methods:
                self.methods.insert(self.methods.index(method), control)
                waiting.append(control)
        if "relationnet" in self.methods:
            require(self.meta.backbone == "conv4", "meta.backbone", "conv4 for relationnet", self.meta.backbone)
        require(any(map(self.methods_of, self.backbones)), "backbones", "a list with meta.backbone", self.backbones)
        require(self.image_size is not None, "image_size", "given for a benchmark", None)
        with inside("pretrain"):
            self.pretrain.check()
        require(self.pretrain.runs, "pretrain.steps or pretrain.epochs", "at least 1", 0)

    def methods_of(self, backbone: str) -> list[str]:
        """The methods that run on this backbone: every recipe, and on `meta.backbone` the meta-learners."""
        return [method for method in self.methods if method in self.recipes or backbone == self.meta.backbone]
