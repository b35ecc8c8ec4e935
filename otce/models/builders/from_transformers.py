"""transformers' vision models. Only the library's own classes are built, so no remote code runs."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

from torch import Tensor, nn

from otce.errors import InputError
from otce.models.builders.network import IMAGENET, RANDOM, Network
from otce.models.builders.processors import Imitation, imitation
from otce.models.builders.repositories import Repository

TRANSFORMERS = "transformers:"
# They can name code or other models on the hub.
_REMOTE_SETTINGS = ("auto_map", "custom_pipelines", "_implementation", "_implementation_internal", "_name_or_path")
_FOR_VISION = ("image_size", "num_channels", "vision_config", "encoder", "backbone_config")


def is_transformers(module: nn.Module) -> bool:
    """Whether it is a model of that library."""
    return type(module).__module__.startswith("transformers.")


def transformers_network(
    repository: Repository, settings: dict[str, Any], size: int | None, pretrained: bool
) -> Network:
    """The classifier or the vision encoder of the repository, whose config.json holds `settings`."""
    title, (name, revision) = repository.title, repository.name_and_revision
    with transformers_library(title) as library:
        kind, config = _class_and_config(library, title, settings)
        missing: set[str] = set()
        if pretrained:
            module, loaded = kind.from_pretrained(
                name,
                config=config,
                revision=revision,
                trust_remote_code=False,
                weights_only=True,
                output_loading_info=True,
            )
            missing = set(loaded["missing_keys"])
        else:
            module = kind(config)
        network = _as_network(module, _imitation(library, name, revision), title, size)
    used = set(map(id, network.module.parameters()))
    if lacking := sorted(key for key, weight in module.named_parameters() if key in missing and id(weight) in used):
        raise InputError(f"{title} lacks weights that its {kind.__name__} needs: {', '.join(lacking[:3])}")
    return network if pretrained else replace(network, weights=RANDOM, classes=[])


def given_transformers_network(module: Any, size: int | None) -> Network:
    """One that the user has loaded, with the preprocessing of the repository that it came from."""
    with transformers_library(type(module).__name__) as library:
        place = module.name_or_path
        title = Repository(place, Repository.named(place) == Repository(place, True)).title
        return _as_network(module, _imitation(library, place, None) if place else None, title, size)


def saved_transformers_network(architecture: str, size: int | None, arguments: dict[str, Any]) -> Network:
    """Without weights, from what a saved model records."""
    with transformers_library(architecture) as library:
        kind, config = _class_and_config(library, architecture, arguments["config"])
        return _as_network(kind(config), Imitation(IMAGENET, True, arguments["blue_first"]), architecture, size)


@contextmanager
def transformers_library(title: str, bars: bool = True) -> Iterator[Any]:
    """The library, silenced: it reports each weight that an encoder leaves unused."""
    try:
        # Keying the loader's code would resolve a lazy import, which takes seconds, in every run.
        library = import_module("transformers")
    except ImportError:
        raise InputError(f"{title} needs transformers: pip install 'otce[transformers]'") from None
    logging = import_module("transformers.utils.logging")
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    if not bars:
        logging.disable_progress_bar()
    try:
        yield library
    except InputError:
        raise
    except Exception as error:  # transformers and the hub's client raise many kinds.
        raise InputError(f"{title} could not be loaded: {' '.join(str(error).split())[:300]}") from error
    finally:
        logging.set_verbosity(verbosity)
        if has_bars and not bars:
            logging.enable_progress_bar()


def _class_and_config(library: Any, title: str, settings: dict[str, Any]) -> tuple[Any, Any]:
    if (family := settings.get("model_type")) not in library.CONFIG_MAPPING:
        cause = "needs code of its own, which is never run" if "auto_map" in settings else "is no model of timm's"
        raise InputError(f"{title} {cause}, and transformers has no model_type {family}")
    if "quantization_config" in settings:
        raise InputError(f"{title} is quantised: give the model that it was made from")
    config = library.CONFIG_MAPPING[family].from_dict(_local(settings))
    if not any(hasattr(config, name) for name in _FOR_VISION):
        raise InputError(f"{title} is no vision model: its model_type is {family}")
    named = next(iter(config.architectures or ()), "")
    if family == "vision-encoder-decoder":
        return library.VisionEncoderDecoderModel, config
    if "ForImageClassification" in named and hasattr(library, named):
        return getattr(library, named), config
    # Any other head, as for masked images or for detection, is left out.
    kinds = library.MODEL_MAPPING[type(config)]
    return kinds[0] if isinstance(kinds, tuple) else kinds, config


def _local(settings: dict[str, Any]) -> dict[str, Any]:
    kept = {name: value for name, value in settings.items() if not str(name).endswith(_REMOTE_SETTINGS)}
    return {name: _local(value) if isinstance(value, dict) else value for name, value in kept.items()}


def _imitation(library: Any, name: str, revision: str | None) -> Imitation | None:
    """None if the repository has no image processor that transformers itself provides."""
    with suppress(OSError, ValueError):
        return imitation(library.AutoImageProcessor.from_pretrained(name, revision=revision, trust_remote_code=False))
    return None


def _as_network(whole: Any, found: Imitation | None, title: str, size: int | None) -> Network:
    architecture = f"{TRANSFORMERS}{type(whole).__name__}"
    settings = _local(whole.config.to_dict()) | {"architectures": [type(whole).__name__]}
    is_classifier = "ForImageClassification" in architecture
    module = whole if is_classifier else _encoder(whole)
    accepted = inspect.signature(module.forward).parameters
    if next(iter(accepted)) != "pixel_values":
        raise InputError(f"{title or architecture} has no encoder that takes images alone")
    own_size = getattr(module.config, "image_size", None)
    assumed = replace(IMAGENET, size=own_size if isinstance(own_size, int) else IMAGENET.size)
    preprocessing, is_exact, blue_first = found or Imitation(assumed, True, False)
    preprocessing = replace(preprocessing, size=size or preprocessing.size)
    if blue_first:
        module.register_forward_pre_hook(blue_first_hook)
    if "interpolate_pos_encoding" in accepted and preprocessing.size != own_size:
        module.register_forward_pre_hook(resampling_hook, with_kwargs=True)
    whose = f"{'' if is_exact else 'the closest to '}{title}'s" if found else "ImageNet's"
    arguments = {"config": settings, "blue_first": blue_first}
    network = Network(module, architecture, preprocessing, title, whose, found is None, arguments)
    if is_classifier:
        labels = whole.config.id2label
        network.classes = [str(labels[number]).split(",")[0] for number in sorted(labels)]
    else:
        module.register_forward_hook(_features)
        network.is_encoder, network.output = True, "its class token or pooled output"
    return network


def without_head(whole: Any) -> Any:
    """Its base model, unless it is one itself: within DINOv3's, that name leads on to the blocks."""
    base = whole.base_model
    return base if hasattr(base, "save_pretrained") and not hasattr(whole, "embeddings") else whole


def _encoder(whole: Any) -> Any:
    """The part that takes images, without a text tower, a decoder or CLIP's projection."""
    encoder = whole.encoder if whole.config.model_type == "vision-encoder-decoder" else without_head(whole)
    encoder = getattr(encoder, "vision_model", encoder)
    # ViT's pooler is a dense layer that pretraining leaves untrained.
    if hasattr(getattr(encoder, "pooler", None), "dense"):
        encoder.pooler = None
    if hasattr(encoder.config, "mask_ratio"):
        encoder.config.mask_ratio = 0.0
    return encoder


def blue_first_hook(_module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
    """For a network that takes BGR images."""
    return inputs[0].flip(1)


def resampling_hook(_module: nn.Module, inputs: Any, keywords: dict[str, Any]) -> tuple[Any, Any]:
    """For a network that takes images of another size than its position embeddings are for."""
    return inputs, keywords | {"interpolate_pos_encoding": True}


def _features(module: Any, _inputs: Any, output: Any) -> Tensor:
    if getattr(output, "pooler_output", None) is not None:
        return output.pooler_output.flatten(1)
    has_class_token = getattr(getattr(module, "embeddings", None), "cls_token", None) is not None
    return output.last_hidden_state[:, 0] if has_class_token else output.last_hidden_state
