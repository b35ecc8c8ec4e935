"""A torch Dataset or a LightningDataModule gives what its images would give as files."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightning import LightningDataModule
from torch.utils.data import (
    ChainDataset,
    ConcatDataset,
    DataLoader,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    random_split,
)
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import otce
from otce.cli.finetune import finetune
from otce.cli.train import train
from otce.data.readers.labelled import read_images
from otce.data.splits import split_images
from otce.errors import InputError
from support.commands import configure_study, run_finetuning, tiny_benchmark
from support.images import Net, make_source

DATASET = "{_target_:support.extensions.dataset,seed:%d}"


@pytest.fixture
def root(tmp_path, write_domains):
    return write_domains(tmp_path, ("target",), classes=3, images=8) / "target"


def content(images):
    return sorted((sample.label, sample.fingerprint) for sample in images.samples)


@pytest.mark.parametrize(
    "transform",
    [
        None,
        np.asarray,
        transforms.PILToTensor(),
        transforms.ToTensor(),
        transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.5, 0.2)]),
        v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.2])]),
    ],
)
def test_a_dataset_has_the_fingerprints_of_its_files(transform, root, cache):
    dataset = ImageFolder(root, transform)
    assert content(read_images(ConcatDataset([Subset(dataset, range(5)), Subset(dataset, range(5, 24))]))) == content(
        read_images(root, "", cache)
    )
    assert dataset.transform is transform


def test_a_ranking_of_a_dataset_is_that_of_its_folder(root, tmp_path):
    tables = [
        otce.rank(target, [Net()], image_size=16, cache_dir=tmp_path / "cache") for target in (root, ImageFolder(root))
    ]
    pd.testing.assert_frame_equal(*tables)
    with pytest.raises(InputError, match="trained on all the target's images"):
        otce.rank(root, [otce.Candidate(Net(), images=ImageFolder(root))], image_size=16, cache_dir=tmp_path / "cache")


def test_a_data_modules_split_is_kept(root):
    class Data(LightningDataModule):
        def setup(self, stage):
            self.images = ImageFolder(root)

        def train_dataloader(self):
            return DataLoader(self.images, sampler=SubsetRandomSampler(range(0, 24, 2)))

        def val_dataloader(self):
            return DataLoader(Subset(self.images, range(1, 24, 4)))

    split = split_images(read_images(Data()), "data", 0, 0.2)
    assert (len(split.train), len(split.test)) == (12, 6)
    whole = read_images(
        LightningDataModule.from_datasets(*(Subset(ImageFolder(root), range(k, 24, 3)) for k in range(3)))
    )
    assert pd.Series([sample.split for sample in whole.samples]).value_counts().to_dict() == {
        "train": 8,
        "validation": 8,
        "test": 8,
    }


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda root: ImageFolder(root, transforms.RandomHorizontalFlip()), "differ each time they are read"),
        (lambda _: TensorDataset(torch.randn(4, 3, 8, 8), torch.arange(4)), "not normalised"),
        (lambda _: TensorDataset(torch.rand(4, 3, 8, 8), torch.rand(4)), "regression target"),
        (lambda _: TensorDataset(torch.rand(4, 3, 8, 8), torch.ones(4, 2).long()), "one number or string"),
        (lambda _: TensorDataset(torch.rand(4, 784), torch.arange(4)), r"its shape is \(784,\)"),
        (lambda _: TensorDataset(torch.rand(4, 8, 8)), "item 0 is no image with one label"),
        (lambda _: TensorDataset(torch.rand(4, 8, 8), torch.zeros(4).long()), "at least two classes"),
        (lambda _: ChainDataset([]), "a Dataset with a length"),
        (lambda _: {"root": "data"}, "needs a _target_"),
        (lambda _: "support.extensions:nothing", "cannot import"),
    ],
)
def test_what_cannot_be_used_is_named(make, message, root):
    with pytest.raises(InputError, match=message):
        read_images(make(root), "target")


def test_datasets_as_domains_and_their_pixels_as_the_key(tmp_path):
    def run(seed):
        domains = f"data.datasets.first={DATASET % 1}", f"data.datasets.second={DATASET % seed}"
        return train(
            configure_study(
                tmp_path,
                "data.root=null",
                *domains,
                "analyses=[]",
                "source_domain=first",
                f"output_dir={tmp_path}/{seed}",
            )
        )

    first, other = (pd.read_csv(run(seed) / "transfers.csv") for seed in (2, 3))
    assert set(first["target"]) == {"second"}
    assert (first["domain_difference"] != other["domain_difference"]).all()
    assert not list(tmp_path.glob("cache/**/*.png"))


def test_datasets_as_the_source_and_target_of_finetuning_and_of_episodes(tmp_path):
    make_source().save(tmp_path / "source")
    _, summary = run_finetuning(tmp_path, "target=support.extensions:dataset", f"source_images={DATASET % 1}")
    assert (sum(summary["images"].values()), summary["used_otce"]) == (60, True)
    config = tiny_benchmark(
        "fewshot", None, tmp_path / "few", f"data.source={DATASET % 1}", f"data.target={DATASET % 2}"
    )
    assert len(pd.read_csv(finetune(config) / "episodes.csv")) == 3 * 5


@pytest.mark.parametrize(
    "options", [{"sampler": [3, 9, 20], "batch_size": 2, "drop_last": True}, {"batch_sampler": [[20, 3], [9]]}]
)
def test_a_loader_gives_only_the_items_that_it_samples(options, root):
    dataset = ImageFolder(root)
    assert content(read_images(DataLoader(dataset, **options))) == content(read_images(Subset(dataset, [3, 9, 20])))


def test_an_unseeded_random_split_is_the_same_in_every_run(root):
    class Data(LightningDataModule):
        def train_dataloader(self):
            return DataLoader(random_split(ImageFolder(root), [12, 12])[0])

    first = content(read_images(Data()))
    torch.rand(3)
    assert content(read_images(Data())) == first


def test_a_sources_given_validation_images_stop_it_early(tmp_path, write_domains):
    write_domains(tmp_path / "data", ("train", "val", "test"), classes=3, images=5)
    out = train(
        configure_study(tmp_path, f"output_dir={tmp_path}/out", "callbacks=early_stopping", experiment="source")
    )
    source = otce.load_source(out / "sources/data")
    assert (source.provenance["images"], len(source.seen)) == (15, 30)
