"""What a user would write: python -m benchmarks.choosing.plain_loop <table of images> <size> <timm models>"""

import sys
from typing import Any

import pandas as pd
import timm
import torch
from PIL import Image
from timm.data import create_transform, resolve_model_data_config
from torch.utils.data import DataLoader, Dataset

import otce


class Images(Dataset[Any]):
    def __init__(self, paths: list[str], transform: Any) -> None:
        self.paths, self.transform = paths, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> Any:
        return self.transform(Image.open(self.paths[row]).convert("RGB"))


@torch.inference_mode()
def logme_of(name: str, table: pd.DataFrame, size: int) -> float:
    sized: Any = {"img_size": size} if name.startswith(("vit", "swin")) else {}
    model: Any = timm.create_model(name, pretrained=True, num_classes=0, **sized).eval()
    model.to(memory_format=torch.channels_last)
    transform = create_transform(**resolve_model_data_config(model) | {"input_size": (3, size, size)})
    # On a CPU the model needs every core, so loader workers would only slow it.
    batches = DataLoader(Images(table["path"].tolist(), transform), batch_size=32)
    features = torch.cat([model(images.contiguous(memory_format=torch.channels_last)) for images in batches])
    return float(otce.logme(features, table["label"].tolist()))


if __name__ == "__main__":
    path, side, *names = sys.argv[1:]
    print(max(names, key=lambda name: logme_of(name, pd.read_csv(path), int(side))))
