import ctypes
import struct

from einweave._support import call_list
from einweave._support.call_list import MAX_ARGUMENTS, OWN, UNCHECKED

Function = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * MAX_ARGUMENTS)


def address(function):
    return ctypes.cast(function, ctypes.c_void_p).value


def test_each_run_adds_its_own_bases_to_the_arguments():
    seen = []
    note = Function(lambda *arguments: seen.append(arguments) or 0)
    words = range(100, 100 + MAX_ARGUMENTS)
    calls = call_list.call(address(note), 1, (0, 1, MAX_ARGUMENTS - 1, 0), words)
    calls += call_list.call(address(note), 1, (), [-7, 1 << 62])
    for first, second in (1000, 2000), (-1, 1 << 40):
        assert call_list.bound(calls, [first, second])() == 0
        assert seen.pop()[:2] == (-7, 1 << 62)
        assert seen.pop() == (100 + second, *words[1:-1], words[-1] + first)


def test_an_argument_may_point_to_data_that_are_relocated_too():
    seen = []
    read = Function(lambda at, *_: seen.append(struct.unpack("2q", ctypes.string_at(at, 16))) or 0)
    calls = call_list.call(address(read), 1, (0, OWN, 2, 0), [8], struct.pack("2q", 5, 6))
    call_list.bound(calls, [30])()
    assert seen == [(5, 36)]


def test_a_list_stops_at_the_first_checked_call_that_fails():
    seen = []
    echo = Function(lambda status, *_: seen.append(status) or status)
    tags_and_statuses = (UNCHECKED, 9), (1, 0), (2, 700), (1, 3)
    calls = b"".join(call_list.call(address(echo), tag, (), [x]) for tag, x in tags_and_statuses)
    assert call_list.tag_and_status(call_list.bound(calls, [0])()) == (2, 700)
    assert seen == [9, 0, 700]
