import pytest

from einweave.units import format_bytes, format_seconds, parse_bytes


@pytest.mark.parametrize(
    ("amount", "count"),
    [
        ("512 MiB", 2**29),
        ("2GB", 2 * 10**9),
        ("1.5kib", 1536),
        ("80%", 800),
        ("77", 77),
        (1e3, 1000),
    ],
)
def test_amounts_of_memory_are_read_as_people_write_them(amount, count):
    assert parse_bytes(amount, lambda: 1000) == count


def test_amounts_are_printed_in_their_natural_unit():
    assert [*map(format_bytes, (1023, 48 << 20))] == ["1023 B", "48 MiB"]
    assert [*map(format_seconds, (2.5e-6, 0.25, 7200))] == ["2.5 us", "250 ms", "2 h"]
