"""Reads and writes users' files, with errors that name the file."""

import contextlib
import importlib
import json
import os
import stat
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

from einweave._support.units import format_bytes
from einweave.errors import FileError

FilePath: TypeAlias = str | os.PathLike[str]

MAX_FILE_BYTES = 256 << 20
MAX_LINKS = 40  # that Linux follows in a row

# Each one's name and module. Some builds of Python lack the last two, so they are imported on use.
_COMPRESSIONS = {".gz": ("gzip", "gzip"), ".xz": ("xz", "lzma"), ".bz2": ("bzip2", "bz2")}


def read_text(path: FilePath) -> str:
    """Read the text of a file, which is compressed if its name ends in .gz, .xz or .bz2."""
    not_text = FileError(
        f"{path} is not UTF-8 text; save it as that, or if compressed name it .gz, .xz or .bz2"
    )
    suffix = as_path(path).suffix.lower()
    name, module = _COMPRESSIONS.get(suffix, ("text", "io"))
    reader = importlib.import_module(module)
    try:
        with reader.open(path, "rt", encoding="utf-8-sig") as file:
            text: str = file.read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, getattr(reader, "LZMAError", zlib.error)) as error:
        if reason := getattr(error, "strerror", None):  # Only the system's own errors have one.
            raise FileError(f"cannot read {path}: {reason}") from None
        remedy = f"fetch it again, or drop {suffix}"
        raise FileError(f"{path} is not a whole {name} file; {remedy}") from None
    except UnicodeDecodeError:
        raise not_text from None
    if len(text) > MAX_FILE_BYTES:
        raise FileError(f"{path} is over the limit of {format_bytes(MAX_FILE_BYTES)}")
    if "\0" in text:
        raise not_text
    return text


def read_json_object(path: FilePath) -> dict[str, Any]:
    text = read_text(path)
    try:
        document = json.loads(text)
    except ValueError as error:
        raise FileError(f"{path} is not valid JSON: {error}") from None
    except RecursionError:
        raise FileError(f"{path} nests its lists too deeply") from None
    if not isinstance(document, dict):
        raise FileError(f"{path} holds a JSON {type(document).__name__}; expected an object")
    return document


def write_whole(path: FilePath, *contents: bytes, is_durable: bool = False) -> None:
    """Replace a file in one step, so that nobody sees half of it and a failure loses nothing.

    If `is_durable`, the new file is on the disk before it takes the name, and survives a power cut.
    A link is followed, and a stream is written to as it is.
    """
    target = as_path(path)
    try:
        if not is_stream(target):
            _replace(Path(os.path.realpath(target)), contents, is_durable)
            return
        # Opening /dev/stdout anew would empty the file that it is redirected to.
        descriptor = _descriptor(target)
        opened = os.open(target, os.O_WRONLY) if descriptor is None else os.dup(descriptor)
        with os.fdopen(opened, "wb") as stream:
            stream.writelines(contents)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None


def is_stream(path: Path) -> bool:
    """Whether a path leads to a pipe, a device, a socket or a descriptor such as /dev/stdout."""
    try:
        mode = path.stat().st_mode
    except OSError:
        return False
    return not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)) or _descriptor(path) is not None


def _descriptor(path: Path) -> int | None:
    """Return the descriptor of this process that a path names, itself or through links."""
    descriptors = os.path.realpath("/dev/fd")
    with contextlib.suppress(OSError):
        for _ in range(MAX_LINKS):
            if os.path.realpath(path.parent) == descriptors and path.name.isdecimal():
                return int(path.name)
            path = path.parent / path.readlink()
    return None


def _replace(target: Path, contents: Iterable[bytes], is_durable: bool) -> None:
    draft = target.parent / _draft_name(target, os.urandom(8).hex())
    try:
        with draft.open("wb") as file:
            file.writelines(contents)
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        with contextlib.suppress(FileNotFoundError):
            draft.chmod(stat.S_IMODE(target.stat().st_mode))
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def remove_drafts(path: Path) -> None:
    """Delete the drafts that a process left when it was killed while writing this file."""
    target = Path(os.path.realpath(path))
    with contextlib.suppress(OSError):
        for draft in target.parent.glob(_draft_name(target, "*")):
            draft.unlink()


def _draft_name(target: Path, unique: str) -> str:
    return f".{zlib.crc32(os.fsencode(target.name)):08x}.{unique}.part"


def check_can_write(path: Path, source: Path) -> None:
    """Refuse a path that plainly cannot take a result, before the long work that makes it."""
    try:
        if path.is_dir() or not path.parent.is_dir():
            raise FileError(f"cannot write {path}; name a file in a folder that exists")
        if path.is_file() and path.samefile(source):
            raise FileError(f"{path} is the input; name another file")
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror}") from None


def as_path(path: FilePath) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise FileError(f"{path!r:.60} is not a file name; pass a string or a Path")
    return Path(path)
