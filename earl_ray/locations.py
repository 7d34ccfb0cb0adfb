"""Folders and URIs, opened through pyarrow's file systems."""

import os
import posixpath
import re
from pathlib import Path
from urllib.parse import parse_qs, quote

import platformdirs
import pyarrow as pa
from pyarrow import fs

from earl_ray.errors import InputError

# Google's client would retry a failing call for 15 minutes, while a sweep waits. The store has retries of its own.
_GCS_RETRY_SECONDS = 5


def is_uri(location: str) -> bool:
    """Whether the location starts with a scheme, such as `s3://`."""
    return re.match(r"[A-Za-z][\w+.-]*://", location) is not None


def absolute_location(location: str, base: Path) -> str:
    """A URI as it is, or a path made absolute from `base`."""
    if is_uri(location):
        return location
    try:
        return str((base / Path(location).expanduser()).resolve())
    except (RuntimeError, OSError, ValueError) as error:
        raise InputError(f"Cannot use the path {location}: {error}") from None


def store_location(location: str) -> str:
    """Where a store that the user named really goes."""
    if not location.strip():
        raise InputError("The store's location is empty. Give a folder or a URI.")
    if is_uri(location):
        return location
    # A cluster names a place that outlives it here.
    root = os.environ.get("EARL_RAY_STORES")
    # Under `ray job submit --working-dir`, the working directory is a copy that Ray deletes when it needs the room.
    if not root and "runtime_resources/working_dir_files" in Path.cwd().as_posix():
        root = "~/earl_ray"
    if root and is_uri(root) and not location.startswith(("/", "~")):
        address, mark, query = root.partition("?")
        return f"{address.rstrip('/')}/{quote(posixpath.normpath(location))}{mark}{query}"
    base = Path.cwd() if not root or is_uri(root) else Path(absolute_location(root, Path.cwd()))
    return absolute_location(location, base)


def without_credentials(text: str) -> str:
    """A location, or a message that quotes one, made fit for a log or a row."""
    text = re.sub(r"(?<=://)[^/\s:]*:\S*?@([^/\s@]*@)*", "", text)
    # A token may stand alone before a web address's host. In an address on Azure, that place names a container.
    text = re.sub(r"(?i)(https?://)[^/\s@]+@", r"\1", text)
    return re.sub(r"(?i)([?&][\w-]*(?:sig|token|secret|key|password|credential)[\w-]*=)[^&\s]+", r"\1hidden", text)


def open_location(location: str) -> tuple[fs.FileSystem, str]:
    """The file system of a folder or URI, and the path in it."""
    if not is_uri(location):
        return fs.LocalFileSystem(), absolute_location(location, Path.cwd())
    try:
        filesystem, path = fs.FileSystem.from_uri(_with_retry_limit(location))
    except (pa.ArrowException, OSError, ValueError, ImportError) as error:
        raise InputError(without_credentials(f"Cannot open {location}: {error}")) from None
    return filesystem, path.rstrip("/")


def list_folder(filesystem: fs.FileSystem, path: str) -> list[fs.FileInfo]:
    """The files and folders directly in a folder. A folder that is not there has none."""
    is_gcs = filesystem.type_name == "gcs"
    entries = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True, recursive=is_gcs))
    if not is_gcs:
        return entries
    # On GCS, Arrow lists a folder only if it has a marker object, which most tools do not write. So the folders are
    # read off the paths of all that lies below.
    files, folders = [], set()
    for entry in entries:
        name, _, below = entry.path.removeprefix(f"{path}/").partition("/")
        if entry.is_file and not below:
            files.append(entry)
        elif name:
            folders.add(name)
    return [*files, *(fs.FileInfo(f"{path}/{name}", fs.FileType.Directory) for name in folders)]


def _with_retry_limit(uri: str) -> str:
    query = uri.partition("?")[2]
    if not uri.startswith(("gs://", "gcs://")) or "retry_limit_seconds" in parse_qs(query):
        return uri
    return f"{uri.removesuffix('?')}{'&' if query else '?'}retry_limit_seconds={_GCS_RETRY_SECONDS}"


def cache_folder(*parts: str) -> Path:
    """A folder for downloads and for whatever can be computed again."""
    folder = Path(os.environ.get("EARL_RAY_CACHE") or platformdirs.user_cache_dir("earl_ray"), *parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use the cache {folder}: {error.strerror}. Set EARL_RAY_CACHE to a folder.") from None
    return folder
