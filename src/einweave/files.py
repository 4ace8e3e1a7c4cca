"""Reads and writes users' files, with errors that name the file."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any, TypeAlias

from einweave.errors import FileError
from einweave.units import format_bytes

FilePath: TypeAlias = str | os.PathLike[str]

LARGEST_FILE_BYTES = 256 << 20


def read_text(path: FilePath) -> str:
    not_text = FileError(f"{path} is not UTF-8 text; save it again as that")
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_FILE_BYTES + 1)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise not_text from None
    if len(text) > LARGEST_FILE_BYTES:
        raise FileError(f"{path} is over the limit of {format_bytes(LARGEST_FILE_BYTES)}")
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


def write_whole(path: FilePath, contents: bytes) -> None:
    """Replace a file in one step, so that nobody sees half of it and a failure loses nothing."""
    draft = Path(f"{os.fspath(path)}.{os.urandom(8).hex()}.part")
    try:
        draft.write_bytes(contents)
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise FileError(f"cannot write {path}: {error.strerror}") from None
