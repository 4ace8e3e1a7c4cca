"""Makes a list of calls of C functions in one call from Python.

A list is the bytes of its calls, end to end. Each call has its words: its arguments, and then any
data that they point to. The addresses that change between runs are filled in as a linker would, by
*relocations*: each adds one of the run's bases to a word, in a copy. So threads can share a list.
"""

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence

MAX_ARGUMENTS = 23  # Every function is given so many, of which C lets it ignore the last.
MAX_WORDS = 1024  # A GPU kernel's arguments take up to half of these.
OWN = -1  # As a relocation's base, this is the address of the call's own words.
UNCHECKED = 0  # the tag of a function that returns nothing

_LOADS = "\n".join(
    f"  %at.{i} = getelementptr i64, ptr %words, i64 {i}\n  %x.{i} = load i64, ptr %at.{i}"
    for i in range(MAX_ARGUMENTS)
)
_SOURCE = f"""
; function, tag, the number of words in its relocations, and of its own, which follow those
%Head = type {{ ptr, i64, i64, i64 }}
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

define i64 @kernel(ptr %list, i32 %size, ptr %bases) {{
start:
  %words = alloca [{MAX_WORDS} x i64], align 64
  %own = ptrtoint ptr %words to i64
  %end = getelementptr i8, ptr %list, i32 %size
  br label %next
next:
  %call = phi ptr [ %list, %start ], [ %following, %make ]
  %is_done = icmp eq ptr %call, %end
  br i1 %is_done, label %done, label %copy
copy:
  %head = load %Head, ptr %call
  %skipped = extractvalue %Head %head, 2
  %count = extractvalue %Head %head, 3
  %relocations = getelementptr %Head, ptr %call, i64 1
  %given = getelementptr i64, ptr %relocations, i64 %skipped
  %following = getelementptr i64, ptr %given, i64 %count
  %bytes = mul i64 %count, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %words, ptr %given, i64 %bytes, i1 false)
  br label %look
look:
  %relocation = phi ptr [ %relocations, %copy ], [ %later, %relocate ]
  %is_ready = icmp eq ptr %relocation, %given
  br i1 %is_ready, label %make, label %relocate
relocate:
  %pair = load [2 x i64], ptr %relocation
  %position = extractvalue [2 x i64] %pair, 0
  %index = extractvalue [2 x i64] %pair, 1
  %is_own = icmp eq i64 %index, {OWN}
  %safe = select i1 %is_own, i64 0, i64 %index
  %base.at = getelementptr i64, ptr %bases, i64 %safe
  %listed = load i64, ptr %base.at
  %base = select i1 %is_own, i64 %own, i64 %listed
  %word.at = getelementptr i64, ptr %words, i64 %position
  %word = load i64, ptr %word.at
  %moved = add i64 %word, %base
  store i64 %moved, ptr %word.at
  %later = getelementptr i64, ptr %relocation, i64 2
  br label %look
make:
{_LOADS}
  %function = extractvalue %Head %head, 0
  %status = call i32 %function({", ".join(f"i64 %x.{i}" for i in range(MAX_ARGUMENTS))})
  %tag = extractvalue %Head %head, 1
  %is_checked = icmp ne i64 %tag, {UNCHECKED}
  %is_failure = icmp ne i32 %status, 0
  %has_failed = and i1 %is_checked, %is_failure
  br i1 %has_failed, label %failed, label %next
failed:
  %high = shl i64 %tag, 32
  %low = zext i32 %status to i64
  %failure = or i64 %high, %low
  ret i64 %failure
done:
  ret i64 0
}}
"""


def call(
    function: int, tag: int, relocations: Sequence[int], words: Sequence[int], data: bytes = b""
) -> bytes:
    """Make a list of one call, whose arguments are integers and addresses.

    `relocations` alternate a word's position with the number of the base to add to it. The `data`
    follow the words. Unless the `tag` is `UNCHECKED`, the function returns zero for success.
    """
    count = len(words) + len(data) // 8
    assert count <= MAX_WORDS
    pack = _packer(4 + len(relocations) + len(words))
    return pack(function, tag, len(relocations), count, *relocations, *words) + data


def bound(calls: bytes, bases: Sequence[int]) -> Callable[[], int]:
    """Give a function that makes the calls without the GIL, and returns zero for success.

    It stops at a call that fails, and returns what `tag_and_status` reads.
    """
    return functools.partial(_loop(), calls, len(calls), _packer(len(bases))(*bases))


def tag_and_status(failure: int) -> tuple[int, int]:
    return divmod(failure, 1 << 32)


@functools.lru_cache(MAX_WORDS)
def _packer(words: int) -> Callable[..., bytes]:
    return struct.Struct(f"{words}q").pack


@functools.cache
def _loop() -> Callable[..., int]:
    from einweave._support import machine_code  # LLVM is slow to load.

    loaded = machine_code.load(_SOURCE, lambda: _SOURCE, machine_code.Processor("", ""), 3)
    # Without declared arguments, ctypes passes bytes and an `int` in half the time.
    loop = ctypes.CFUNCTYPE(ctypes.c_int64)(loaded.address)
    vars(loop)["owner"] = loaded
    return loop
