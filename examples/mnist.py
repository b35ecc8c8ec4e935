r"""MNIST (LeCun, Cortes and Burges) as a domain, a source or a target, with no export to files.

python train.py experiment=demo data.datasets.mnist=examples.mnist:digits pretrain.classes=8
python evaluate.py target=examples.mnist:MNISTDataModule 'sources=[resnet18.tv_in1k]' budget=cpu max_samples=500
"""

from typing import Any

from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset, Subset
from torchvision.datasets import MNIST
from torchvision.transforms import Compose, Normalize, ToTensor


def digits(root: str = "data", count: int = 1000) -> Dataset[Any]:
    """Any Dataset of (image, label) will do. Its split is drawn."""
    return Subset(MNIST(root, download=True), range(count))


class MNISTDataModule(LightningDataModule):
    """A data module's split is kept. Its batch size and its `Normalize` are not used: each model has its own."""

    def __init__(self, root: str = "data") -> None:
        super().__init__()
        self.root, self.transform = root, Compose([ToTensor(), Normalize(0.1307, 0.3081)])

    def prepare_data(self) -> None:
        MNIST(self.root, download=True)

    def train_dataloader(self) -> DataLoader[Any]:
        return DataLoader(MNIST(self.root, transform=self.transform), batch_size=64, shuffle=True)

    def test_dataloader(self) -> DataLoader[Any]:
        return DataLoader(MNIST(self.root, train=False, transform=self.transform), batch_size=64)
