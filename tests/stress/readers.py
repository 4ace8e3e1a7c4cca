"""Gives one seed's spoiled input to one reader, which must answer or raise an error of ours."""

import random
import re
import tempfile
import time
import warnings
from pathlib import Path

import einweave as ew
from tests.stress import fuzz_arguments, fuzz_problems, fuzz_saved

READERS = {
    name: getattr(module, name)
    for module, names in {
        fuzz_arguments: ["equation", "interleaved", "statement", "size", "number"],
        fuzz_saved: ["network", "plan", "checkpoint"],
        fuzz_problems: [
            "edge_list",
            "table",
            "dimacs",
            "formula",
            "model",
            "bif",
            "evidence",
            "query",
            "built",
            "circuit",
        ],
    }.items()
    for name in names
}
CAPS = {"seconds_each": 40, "most_bytes": 1 << 30}  # An answer may need the search compiled.
REFUSAL_SECONDS = 5  # of this thread's time
LONGEST_MESSAGE = 1000


def reader_of(seed):
    return list(READERS)[seed % len(READERS)]


def check_reader(seed):
    name, shown, began = reader_of(seed), [], time.thread_time()

    def show(value):
        shown.append(value)
        return value

    try:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                READERS[name](random.Random(seed), show, Path(folder))
            except ew.EinweaveError as error:
                assert 0 < len(str(error)) < LONGEST_MESSAGE, f"{len(str(error))}: {error!s:.200}"
                assert time.thread_time() - began < REFUSAL_SECONDS, "the refusal was slow"
                return [f"{name} refused"]
    except BaseException as error:  # A panic in Qiskit's parser is no Exception.
        brief = re.sub(r"(.{1,20}?)\1{20,}", r"<\1 many times>", ascii(shown))
        error.add_note(f"{name}: {brief:.1500}")
        raise
    return [f"{name} read"]
