"""Downloading a public dataset, once, into the cache."""

from pathlib import Path

from filelock import FileLock

from earl_ray.errors import InputError
from earl_ray.locations import cache_folder


def downloaded(dataset: str) -> Path | None:
    folder = cache_folder("downloads") / dataset
    return folder if folder.is_dir() else None


def download(dataset: str) -> Path:
    from torchvision.datasets.utils import download_url

    root = cache_folder("downloads")
    with FileLock(root / f"{dataset}.lock"):
        if folder := downloaded(dataset):
            return folder
        partial = root / f"{dataset}.partial"
        for url, md5 in official_files(dataset):
            try:
                download_url(url, partial, md5=md5)
            except (OSError, RuntimeError) as error:
                raise InputError(
                    f"data: could not download {url} ({error}). Fetch {dataset} yourself and set data to its folder."
                ) from None
        return partial.rename(root / dataset)


def official_files(dataset: str) -> list[tuple[str, str]]:
    """Address and MD5 of each file."""
    from torchvision.datasets import CIFAR10, CIFAR100, FashionMNIST

    if dataset == "fashion_mnist":
        return [(FashionMNIST.mirrors[0] + name, md5) for name, md5 in FashionMNIST.resources]
    source = {"cifar10": CIFAR10, "cifar100": CIFAR100}[dataset]
    return [(source.url, source.tgz_md5)]
