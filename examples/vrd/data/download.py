"""Fetching the dataset from its authors."""

import zlib
from http.client import HTTPException
from io import BytesIO
from pathlib import Path, PurePosixPath
from urllib.error import HTTPError
from urllib.request import urlopen
from zipfile import BadZipFile, ZipFile

from fol.files import atomic_write

from .loading import ANNOTATION_FILES, DETECTION_FILES
from .scenes import InputError

ANNOTATIONS_URL = "https://cs.stanford.edu/people/ranjaykrishna/vrd/json_dataset.zip"
DETECTIONS_URL = "https://raw.githubusercontent.com/Prof-Lu-Cewu/Visual-Relationship-Detection/master/data"
TIMEOUT_SECONDS = 60


def _fetch(url: str) -> bytes:
    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as response:
            return bytes(response.read())
    except (OSError, HTTPException, ValueError) as error:
        if isinstance(error, HTTPError):
            error.close()
        raise InputError(f"cannot download {url}: {error}") from None


def _unpack(url: str) -> dict[str, bytes]:
    try:
        with ZipFile(BytesIO(_fetch(url))) as archive:
            entries = {PurePosixPath(entry).name: entry for entry in archive.namelist()}
            return {name: archive.read(entries[name]) for name in ANNOTATION_FILES}
    except (BadZipFile, KeyError, zlib.error) as error:
        raise InputError(f"{url} is not a zip archive of {', '.join(ANNOTATION_FILES)}: {error!r}") from None


def _store(path: Path, content: bytes) -> None:
    with atomic_write(path) as file:
        file.write(content)


def download(folder: Path, annotations_url: str, detections_url: str) -> None:
    """Annotations come first: they are enough for predicate detection if the detections then fail."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in _unpack(annotations_url).items():
        _store(folder / name, content)
    for name, content in {n: _fetch(f"{detections_url.rstrip('/')}/{n}") for n in DETECTION_FILES}.items():
        _store(folder / name, content)
