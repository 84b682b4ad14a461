import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from railsky.core.errors import InputError
from railsky.core.files import read_blocks, read_bytes
from railsky.readers.tables import rows as tables
from railsky.readers.tables.numbers import parse_numbers
from railsky.readers.tables.rows import find_column, get_damaged_lines, get_unit, read_table
from railsky.readers.tables.times import parse_clock_times, parse_unix_times


def read_text_as_table(directory, text, **options):
    (directory / "list.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_table(directory / "list.csv", ["name", "km", "time"], **options)


@pytest.mark.parametrize(
    "text",
    [
        "name,km\nA,12.345\nB,1012.5\n",
        "Name;KM\nA;12,345\nB;1012,5",
        "Name;KM\nA;12,345\nB;1.012,5\n",
        "sep=;\nName;KM\nA;12,345\nB;1\u00a0012,500\n;\n",
        'name,km\nA,"12,345"\nB,"1012,5"\n',
        'name, km\n"A", 12.345\n"B", "1,012.5"\nTotal,1024.845\n',
        "Balises of line 36\n\nname\tkm\tremark\nA\t12.345\nB\t1012.5\tnew\n",
        "```\nname km\nA 12.345\nB 1012.5\n```\n",
    ],
)
def test_csv_dialects_parse_identically(tmp_path, text):
    table = read_text_as_table(tmp_path, text)
    assert table[find_column(table, "name")].tolist() == ["A", "B"]
    assert parse_numbers(table, find_column(table, "kilometre", "km")).tolist() == [12.345, 1012.5]


def test_semicolon_separator_implies_decimal_comma(tmp_path):
    assert parse_numbers(read_text_as_table(tmp_path, "name;km\nA;12,345\n"), "km").tolist() == [12.345]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('name,km\nA,"12,345"\n', "line 2.*decimal mark or a thousands separator"),
        ("name;km\nA;1,5\nB;2,5\nC;3.5\n", "line 4.*not a number"),
        ("name,km\nA,1\n\nB,inf\n", "line 4.*not a finite number"),
        ("name,km\nA,1\nB,12,5\n", "line 3 does not have the 2 cells"),
        ("name,km,KM\nA,1,2\n", "which differ"),
        ("name,km\n".encode("utf-16"), "CSV UTF-8"),
        ("\n\n", "is empty"),
    ],
)
def test_ambiguous_or_malformed_table_is_rejected(tmp_path, text, message):
    def parse_kilometres():
        table = read_text_as_table(tmp_path, text)
        return parse_numbers(table, find_column(table, "km"))

    with pytest.raises(InputError, match=message):
        parse_kilometres()


def test_keep_unit_distinguishes_miles_from_kilometres(tmp_path):
    table = read_text_as_table(tmp_path, "name,From (miles),To (km)\nA,1,2\n")
    assert find_column(table, "from") == "From (miles)"
    assert find_column(table, "from", "from_km", keep_unit=True) is None
    assert find_column(table, "to_km", keep_unit=True) == "To (km)"


def test_text_cells_are_preserved(tmp_path):
    names = ["007", "NA", "=1+1", 'say "hi", twice', "two\nlines", "Zürich 北"]
    quoted = [name.replace('"', '""') for name in names]
    assert (
        read_text_as_table(tmp_path, "name,km\n" + "".join(f'"{name}",1\n' for name in quoted))["name"].tolist()
        == names
    )


def test_unit_suffix_and_headerless_table_are_parsed(tmp_path):
    table = read_text_as_table(tmp_path, "time_ms,km (Line 36),name\n1,2,A\n")
    assert get_unit(table, find_column(table, "time")) == "ms"
    assert read_text_as_table(tmp_path, "0,033\t1\n0,066\t2\n").to_dict("list") == {
        "1": ["0,033", "0,066"],
        "2": ["1", "2"],
    }


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize("block_bytes", [17, 64, 1000])
def test_rows_and_line_numbers_are_independent_of_block_size(tmp_path, monkeypatch, separator, block_bytes):
    monkeypatch.setattr(tables, "read_blocks", lambda path, limit_mb: read_blocks(path, limit_mb, block_bytes))
    lines = ["time,km"] + [f"{line},1.25" if line % 10 else "7" for line in range(2, 40)] + ["40,1.2"]
    table = read_text_as_table(tmp_path, "\r\n".join(lines).replace(",", separator), logged=True)
    assert parse_numbers(table, "time").tolist() == table.index.tolist() == [line for line in range(2, 40) if line % 10]
    assert get_damaged_lines(table).tolist() == [10, 20, 30, 40]


@pytest.mark.parametrize(
    "text", ["2024-01-31T00:05:06.25", "31.01.2024 00:05:06,250", "1/31/2024 12:05:06.25 AM", "20240131 0:05:06.25"]
)
def test_clock_time_formats_are_parsed(tmp_path, text):
    times = parse_clock_times(read_text_as_table(tmp_path, f"name;time\nA;{text}\nB;\n"), "time")
    assert times.calendar.tolist() == [np.datetime64("2024-01-31T00:05:06.250").item(), None]
    assert (times.has_date, times.has_zone) == (True, False)


@pytest.mark.parametrize("text", ["2024-02-30 10:00:00", "2024-01-31 24:10:00", "2024-01-31 10:00:00 CET", "10:00"])
def test_invalid_times_are_rejected(tmp_path, text):
    with pytest.raises(InputError, match="line 2"):
        parse_clock_times(read_text_as_table(tmp_path, f"name,time\nA,{text}\n"), "time")


def test_unix_times_in_mixed_units_return_none():
    assert parse_unix_times(np.array([1.6e12]))[0] == np.datetime64("2020-09-13T12:26:40")
    assert parse_unix_times(np.array([1.6e9, 1.6e12])) is None


@given(st.lists(st.sampled_from([*'0123456789,,;;\t \n\n\r".:-e(é\0', "name", "km", "time"]), max_size=40))
def test_arbitrary_text_yields_table_or_input_error(tmp_path_factory, tokens):
    try:
        table = read_text_as_table(tmp_path_factory.getbasetemp(), "".join(tokens))
        values = [parse_numbers(table, name) for name in table.columns]
    except InputError:
        return
    assert all(len(column) == len(table) and not np.isinf(column).any() for column in values)


def test_size_limit_applies_after_decompression(tmp_path):
    (tmp_path / "big.gz").write_bytes(gzip.compress(bytes(1_000_001)))
    with pytest.raises(InputError, match="larger than 1 MB"):
        read_bytes(tmp_path / "big.gz", 1)
