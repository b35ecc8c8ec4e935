"""Where models run, and the arguments of Lightning's Trainer."""

from dataclasses import dataclass
from typing import Any

lazy import torch

from otce.schema.checks import require, require_at_least, require_choice

# Lightning's names for our choices.
_ALIASES = frozendict({"gpu": "cuda", "32-true": "32", "bf16-mixed": "bf16", "16-mixed": "16"})
# Arguments that change what a fit shows or writes, and not its weights.
COSMETIC_ARGUMENTS = (
    "logger",
    "log_every_n_steps",
    "enable_checkpointing",
    "enable_progress_bar",
    "enable_model_summary",
    "default_root_dir",
    "profiler",
    "detect_anomaly",
)


@dataclass
class TrainerArguments:
    """The arguments of `lightning.Trainer`. Those that are set replace ours in every fit of a network."""

    strategy: Any = None
    num_nodes: Any = None
    logger: Any = None
    callbacks: Any = None
    fast_dev_run: Any = None
    max_epochs: Any = None
    min_epochs: Any = None
    max_steps: Any = None
    min_steps: Any = None
    max_time: Any = None
    limit_train_batches: Any = None
    limit_val_batches: Any = None
    limit_test_batches: Any = None
    limit_predict_batches: Any = None
    overfit_batches: Any = None
    val_check_interval: Any = None
    check_val_every_n_epoch: Any = None
    num_sanity_val_steps: Any = None
    log_every_n_steps: Any = None
    enable_checkpointing: Any = None
    enable_progress_bar: Any = None
    enable_model_summary: Any = None
    accumulate_grad_batches: Any = None
    gradient_clip_val: Any = None
    gradient_clip_algorithm: Any = None
    deterministic: Any = None
    benchmark: Any = None
    inference_mode: Any = None
    use_distributed_sampler: Any = None
    profiler: Any = None
    detect_anomaly: Any = None
    barebones: Any = None
    plugins: Any = None
    sync_batchnorm: Any = None
    reload_dataloaders_every_n_epochs: Any = None
    default_root_dir: Any = None
    enable_autolog_hparams: Any = None
    model_registry: Any = None

    @property
    def arguments(self) -> dict[str, Any]:
        """Those that are set, by name."""
        return {name: value for name in TRAINER_ARGUMENTS if (value := getattr(self, name)) is not None}

    def check(self) -> None:
        """Raises for what a fit inside a study cannot do."""
        for name in ("max_epochs", "min_epochs", "max_steps", "min_steps"):
            if (value := getattr(self, name)) is not None:
                require_at_least(f"trainer.{name}", value, -1)
        require(not self.barebones, "trainer.barebones", "false, as a fit needs its callbacks", self.barebones)
        one_machine = "1, as a fit runs on one machine: spread a study over several with shards"
        require(self.num_nodes in (None, 1), "trainer.num_nodes", one_machine, self.num_nodes)
        strategy = self.strategy or "auto"
        is_spawn = isinstance(strategy, dict) and strategy.get("start_method") == "spawn"
        spawns = strategy.startswith(("auto", "ddp")) if isinstance(strategy, str) else is_spawn
        expected = "ddp, or a _target_ with start_method=spawn, as others would run the whole command in each rank"
        require(spawns, "trainer.strategy", expected, strategy)
        shared = self.use_distributed_sampler
        require(not shared, "trainer.use_distributed_sampler", "false, as the devices share each batch", shared)


TRAINER_ARGUMENTS = tuple(TrainerArguments.__dataclass_fields__)


@dataclass
class TrainerConfig(TrainerArguments):
    """The hardware of a run, with any further arguments of Lightning's Trainer."""

    accelerator: str = "auto"
    """Where models run: auto, cpu, cuda or mps."""
    devices: Any = 1
    """How many devices share each batch when a source is pretrained or your images are finetuned on, or auto."""
    precision: str = "32"
    """Of the backbones: 32, or mixed with bf16 or 16. Costs and heads stay in float32 or better."""
    workers: int | None = None
    """Processes that load images. By default none on a CPU, and up to 8 on a GPU."""
    batch_size: int = 64
    """Images a batch when features are extracted. A CPU takes at most 24, which is faster."""

    def __post_init__(self) -> None:
        self.accelerator, self.precision = (_ALIASES.get(name, name) for name in (self.accelerator, self.precision))
        require_choice("trainer.accelerator", self.accelerator, ("auto", "cpu", "cuda", "mps"))
        require_choice("trainer.precision", self.precision, ("32", "bf16", "16"))
        if self.devices in ("auto", -1):
            self.devices = 1 if self.accelerator in ("cpu", "mps") else torch.cuda.device_count() or 1
        require_at_least("trainer.devices", self.devices, 1)
        if self.workers is not None:
            require_at_least("trainer.workers", self.workers, 0)
        require_at_least("trainer.batch_size", self.batch_size, 1)
        self.check()
