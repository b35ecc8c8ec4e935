"""Fetches a data set's archives and lists. Nothing half-written stays, so a retry always works."""

import hashlib
import shutil
import zipfile
from http.client import HTTPException
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from filelock import FileLock

from otce.data.readers.domain_folders import SPLIT_LISTS, split_lists
from otce.data.readers.lists import read_list
from otce.data.readers.names import match
from otce.errors import InputError
from otce.progress import progress
from otce.schema.study import ArchiveConfig, DataConfig
from otce.store.files import replacing

_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 2**20
_SCRATCH = ".otce-unpacking-"


def addresses(config: DataConfig, domain: str) -> list[str]:
    """Of the domain's archive, and then of its two lists."""
    paths = [config.archives[domain].path, *(f"{config.lists_path}/{domain}_{part}.txt" for part in SPLIT_LISTS)]
    return [f"{config.url.rstrip('/')}/{path}" for path in paths]


def download_missing(config: DataConfig, root: Path) -> None:
    """Fetches the archives and lists of the domains that `root` lacks."""
    domains = config.domains or list(config.archives)
    if unknown := [domain for domain in domains if domain not in config.archives]:
        raise InputError(f"data.download knows no archive for {', '.join(unknown)}")
    root.mkdir(parents=True, exist_ok=True)
    # The jobs of a sweep all start by asking for the same files.
    with FileLock(root / ".download.lock"):
        for left in root.glob(f"{_SCRATCH}*"):  # by a run that was killed
            shutil.rmtree(left)
        for domain in domains:
            archive, *lists = addresses(config, domain)
            for part, address in zip(SPLIT_LISTS, lists, strict=True):
                if part not in split_lists(root, domain):
                    _fetch_list(address, root / f"{domain}_{part}.txt")
            folder = root / (match(domain, (child.name for child in root.iterdir())) or domain)
            if not any(folder.glob("*")):
                _fetch_archive(archive, config.archives[domain], folder, domain)


def _fetch_list(address: str, path: Path) -> None:
    with replacing(path) as scratch:
        _fetch(address, scratch)
        try:
            read_list(scratch, path.parent)
        except InputError:
            raise InputError(f"{address} gave something other than a list of images, such as a web page") from None


def _fetch_archive(address: str, archive: ArchiveConfig, folder: Path, domain: str) -> None:
    with TemporaryDirectory(prefix=_SCRATCH, dir=folder.parent) as scratch:
        file = Path(scratch, "archive.zip")
        if (checksum := _fetch(address, file)) != archive.sha256.lower():
            kind = "another archive" if zipfile.is_zipfile(file) else "no whole zip archive, perhaps a web page"
            raise InputError(f"{address} gave {kind}: its SHA-256 is {checksum}, and should be {archive.sha256}")
        shutil.unpack_archive(file, scratch)
        Path(scratch, domain).replace(folder)


def _fetch(address: str, path: Path) -> str:
    """Returns the file's SHA-256."""
    checksum = hashlib.sha256()
    try:
        with urlopen(address, timeout=_TIMEOUT_SECONDS) as response, path.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0))
            with progress(address.rpartition("/")[2], size // _CHUNK_BYTES + 1, "MiB") as bar:
                while chunk := response.read(_CHUNK_BYTES):
                    file.write(chunk)
                    checksum.update(chunk)
                    bar.update()
            if file.tell() < size:
                raise HTTPException(f"it was cut short at {file.tell():,} of {size:,} bytes")
    except (OSError, HTTPException, ValueError) as error:
        raise InputError(f"{address} could not be downloaded: {error}; the same command tries again") from error
    return checksum.hexdigest()
