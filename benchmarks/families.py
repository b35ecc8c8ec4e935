"""Checks the loader against timm itself, on a small model of each family: python -m benchmarks.families [name ...]

The models are built without weights, so nothing is downloaded. The exit code is 1 if a check fails.
"""

import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor, nn

from otce.errors import InputError
from otce.models.loading import load_model, load_source

CLASSES = 7
# Heads that the smallest model of their family does not have.
OTHER_HEADS = ("deit_tiny_distilled_patch16_224", "pit_ti_distilled_224", "caformer_s18", "vit_small_patch14_dinov2")
_SMALL = re.compile(r"zepto|atto|femto|pico|nano|tiny|small|mini|_xx?s|_ti?(_|$)")


class Holder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return self.model(images)


def parameters(name: str) -> float:
    try:
        with torch.device("meta"):
            return sum(weight.numel() for weight in timm.create_model(name).parameters())
    except RuntimeError:
        return torch.inf


def smallest(family: str) -> str:
    """Of those whose names call them small, if any do. timm's models for its own tests are left out."""
    names = timm.list_models(module=family, exclude_filters="test_*")
    return min([name for name in names if _SMALL.search(name)] or names, key=parameters)


def agree(found: Tensor, expected: Tensor) -> None:
    if found.shape != expected.shape:
        raise AssertionError(f"the shape is {tuple(found.shape)}, and not {tuple(expected.shape)}")
    if not (error := (found - expected).norm() / expected.norm()) < 1e-3:
        raise AssertionError(f"the relative error is {error:.2g}")


def checks(name: str, folder: Path) -> dict[str, Callable[[], None]]:
    network: Any = timm.create_model(name, num_classes=CLASSES).eval()
    for weight in network.parameters():
        # Some layers start at zero, and would hide what comes before them.
        if not weight.any():
            weight.normal_(0, 0.02)
    card = network.pretrained_cfg
    size = card["input_size"][-1] if card["fixed_input_size"] else card.get("min_input_size", [96])[-1]
    images = torch.randn(1, 3, size, size)
    logits, features = network(images), network.forward_head(network.forward_features(images), pre_logits=True)
    torch.save(network.state_dict(), folder / "weights.pt")
    candidate = {"model": name, "weights": folder / "weights.pt"}
    model = load_model(candidate, size)

    def saved(retrained: bool) -> None:
        (source := model.for_classes(["a", "b"]).eval() if retrained else model).save(folder)
        agree(load_source(folder)(images), source(images))

    def resized() -> None:
        if card["fixed_input_size"]:
            load_model(candidate, 2 * size if size < 224 else {224: 448, 256: 128}.get(size, 224))

    return {
        "features": lambda: agree(model.backbone(images), features),
        "logits": lambda: agree(model(images), logits),
        "saved": lambda: saved(False),
        "saved with a new head": lambda: saved(True),
        "within a module": lambda: agree(load_model(Holder(network), size)(images), logits),
        "another size": resized,
    }


@torch.no_grad()
def failures(name: str) -> dict[str, str]:
    failed = {}
    with tempfile.TemporaryDirectory() as folder:
        try:
            named = checks(name, Path(folder))
        except InputError as error:
            return {"loading": str(error)}
        for check, run in named.items():
            try:
                run()
            except (AssertionError, InputError) as error:
                failed[check] = str(error).replace(folder, "")
    return failed


def main() -> None:
    names, wrong = sys.argv[1:] or [*map(smallest, timm.list_modules()), *OTHER_HEADS], 0
    for name in names:
        torch.manual_seed(0)
        failed = failures(name)
        print(f"{name}: {'; '.join(f'{check}: {cause}' for check, cause in failed.items()) or 'right'}", flush=True)
        # A network whose layers are sized by its images takes no other size, and says so.
        wrong += bool(failed.keys() - {"another size"})
    print(f"{len(names) - wrong} of {len(names)} load rightly")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
