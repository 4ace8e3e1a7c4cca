"""Keeps compiled code in a folder that processes and machines may share."""

import contextlib
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from einweave._support.files import write_whole
from einweave.errors import FileError, printable, warn

CACHE_VARIABLE = "EINWEAVE_CACHE"
DIGEST_BYTES = 32
# Every modulus and semiring has kernels of its own. One new entry in 256 has the folder trimmed.
MAX_ENTRIES, TRIMMING_PREFIX = 20_000, "00"
_IN_WHEEL = Path(__file__).parents[1] / "data" / "kernels"  # entries made when it was built
_ENTRY_PATTERN = "[0-9a-f]" * 2 * DIGEST_BYTES


def cache_folder() -> Path:
    """Return the folder of compiled kernels: EINWEAVE_CACHE, or else the user's cache."""
    if folder := os.environ.get(CACHE_VARIABLE):
        return Path(folder)
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "einweave"
    except RuntimeError:
        raise _no_cache("this user has no home folder") from None


def cached_on_disk(source: str, compile_source: Callable[[], bytes]) -> bytes:
    """Compile once per machine. `source` must spell out everything that the result depends on."""
    name = hashlib.sha256(source.encode()).hexdigest()
    # A cache that is missing, damaged or read-only costs time and nothing else.
    for entry in _entry, _IN_WHEEL.joinpath:
        with contextlib.suppress(OSError, FileError):
            stored = entry(name).read_bytes()
            digest, code = stored[:DIGEST_BYTES], stored[DIGEST_BYTES:]
            if digest == hashlib.sha256(code).digest():
                return code
    code = compile_source()
    try:
        _store(name, code)
    except FileError as error:
        _warn_once(str(error))
    else:
        if name.startswith(TRIMMING_PREFIX):
            _trim(_entry(name).parent)
    return code


def require_cache() -> None:
    """Raise a `FileError` if the cache cannot be written. Compiling would only warn of that."""
    name = f"trial-{os.urandom(8).hex()}"
    _store(name, b"")
    _entry(name).unlink()


def _entry(name: str) -> Path:
    return cache_folder() / "kernels" / name


def _store(name: str, code: bytes) -> None:
    path = _entry(name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, hashlib.sha256(code).digest() + code)
    except (OSError, FileError):
        raise _no_cache(f"{printable(str(cache_folder()))} cannot be written") from None


def _trim(folder: Path) -> None:
    """Delete the entries that have gone unread for longest."""
    with contextlib.suppress(OSError):  # Another process may be at it too.
        entries = sorted(folder.glob(_ENTRY_PATTERN), key=lambda entry: entry.stat().st_atime)
        for entry in entries[:-MAX_ENTRIES]:
            entry.unlink()


def _no_cache(cause: str) -> FileError:
    return FileError(
        f"{cause}, so every process compiles its kernels again; set {CACHE_VARIABLE} to a folder"
        " that you can write"
    )


_warn_once = functools.lru_cache(maxsize=1)(warn)
