"""Fetching a model, and the files that it needs beside it, from the Hugging Face hub."""

import logging
import mmap
import os
import posixpath
import re
from collections.abc import Iterator
from functools import partial
from pathlib import PurePath
from typing import NamedTuple
from urllib.parse import unquote

from .errors import InvalidArgumentError, NotFoundError, UnsupportedError

_log = logging.getLogger("inferq")

# As huggingface_hub writes it: the slashes of a revision are escaped, except in the hub's own refs.
_ADDRESS = re.compile(
    r"hf://(?:(?P<kind>model|dataset|space)s/)?(?P<repository>[^/@]+/[^/@]+)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[^/]+|[^/]+))?/(?P<file>.+)"
)

# How protobuf encodes a tensor's entry with the key "location", up to the length of its value.
_LOCATION_ENTRY = b"\x0a\x08location\x12"
_VARINT_BASE = 0x80


class Fetched(NamedTuple):
    path: str
    address: str  # with the commit for its revision, so that it names the same files everywhere


def fetch(address: str, with_companions: bool) -> Fetched:
    """Downloads into huggingface_hub's cache, unless the files are there already."""
    parts = _ADDRESS.fullmatch(address)
    if not parts or not _stays_inside(parts["file"]):
        raise InvalidArgumentError(
            f"{address}: write hf://owner/repository/file or hf://owner/repository@revision/file"
        )
    try:
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError, HFValidationError
    except ImportError as error:
        raise UnsupportedError(
            f"{address}: this needs huggingface_hub; run \"pip install 'inferq[hub]'\""
        ) from error

    repository, file = parts["repository"], posixpath.normpath(parts["file"])
    kind = parts["kind"] or "model"
    download = partial(hf_hub_download, repository, repo_type=kind)
    try:
        path = download(file, revision=unquote(parts["revision"] or "main"))
        # The cache keeps a file as snapshots/COMMIT/FILE. A branch may move between two downloads.
        commit = path.split(os.sep)[-2 - file.count("/")]
        for name in _companions(path) if with_companions else ():
            companion = posixpath.normpath(posixpath.join(posixpath.dirname(file), name))
            try:
                download(companion, revision=commit)
            except EntryNotFoundError as error:
                # The model may do without it. If not, the engine names it.
                _log.info("%s: no %r beside it: %s", address, name, error)
    except HFValidationError as error:
        raise InvalidArgumentError(f"{address}: {error}") from error
    except (OSError, EntryNotFoundError) as error:
        raise NotFoundError(f"{address}: {error}") from error
    _log.info("%s is commit %s, kept at %s", address, commit, path)
    return Fetched(path, f"hf://{kind}s/{repository}@{commit}/{file}")


def _stays_inside(name: str) -> bool:
    return bool(name) and not PurePath(name).anchor and ".." not in PurePath(name).parts


def _companions(path: str) -> list[str]:
    """An IR's .bin, or an ONNX model's external data, relative to the model's folder."""
    stem, extension = os.path.splitext(os.path.basename(path))
    if extension.lower() == ".xml":
        return [f"{stem}.bin"]
    if os.path.getsize(path) == 0:
        return []
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return sorted(filter(_stays_inside, set(_locations(data))))


def _locations(data: mmap.mmap) -> Iterator[str]:
    """A search reaches the tensors of subgraphs and functions without knowing their schema."""
    start = 0
    while (found := data.find(_LOCATION_ENTRY, start)) >= 0:
        start = found + len(_LOCATION_ENTRY)
        # The length of a path fits in two bytes of a varint.
        length, high = data[start : start + 2].ljust(2, b"\0")
        start += 1
        if length >= _VARINT_BASE:
            length += (high - 1) * _VARINT_BASE
            start += 1
        name = data[start : start + length].decode(errors="replace")
        if name.isprintable():
            yield name
