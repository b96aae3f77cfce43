"""The load's sorter against a dictionary."""

import contextlib
import os
import random
import tempfile
from bisect import bisect_right

import pytest

from tabletdb import InvalidArgument, ResourceExhausted
from tabletdb.client._sort import Merge
from tabletdb.client.sorter import Sorter
from tabletdb.storage.keys import PLAIN_VALUE, cell_key, column_prefix, row_of
from tabletdb.storage.load_files import HEADER, FileCheck

MEMORY = 64 << 10


def varint(number):
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def edit(key, value):
    return varint(len(key)) + key + varint(len(value) + 2) + PLAIN_VALUE + value


def key_of(row, qualifier=b""):
    return cell_key(column_prefix(row, 1, qualifier), 5)


def sorted_files(cells, starts=()):
    with contextlib.closing(Sorter(MEMORY)) as sorter:
        for cell in cells:
            if sorter.is_full:
                sorter.spill()
            sorter.add(edit(*cell))
        return list(sorter.files(starts))


def checked(file):
    check = FileCheck(file.data, 1)
    while check.advance():
        pass
    return check


@pytest.mark.parametrize("seed", range(24))
def test_files_hold_the_last_value_of_each_key_in_order_and_in_whole_rows(seed):
    draw = random.Random(seed)
    shared, pieces = draw.choice([b"", b"com.example/" * 12]), [b"\0", b"\1", b"a", b"\xff", b"same-same"]
    # The largest values leave room to merge only a few runs at once, so that takes several passes.
    count, sizes = draw.choice([(1, [0]), (300, [0, 9]), (5000, [0, 9, 200]), (1500, [9] * 20 + [30_000])])

    def name(least, most):
        return b"".join(draw.choices(pieces, k=draw.randint(least, most)))

    def key():
        column = column_prefix(shared + name(1, 4), draw.choice([1, 256]), name(0, 1))
        return cell_key(column, draw.choice([0, 1 << 40]), draw.choice([b"", b"a"]))

    cells = [(key(), draw.randbytes(draw.choice(sizes))) for _ in range(count)]
    if seed % 4 == 0:
        cells.sort(key=lambda cell: cell[0], reverse=seed % 8 == 0)
    expected = sorted(dict(cells).items())

    files = sorted_files(cells, sorted({shared + name(1, 2) for _ in range(5)}))

    assert b"".join(file.data[len(HEADER) :] for file in files) == b"".join(edit(*cell) for cell in expected)
    assert sum(file.rows for file in files) == len({row_of(key) for key, _ in expected})
    last_row = b""
    for file in files:
        check = checked(file)
        assert last_row < check.first_row == file.first_row
        assert file.rows == 1 or len(file.data) <= MEMORY // 8
        last_row = check.last_row


@pytest.mark.parametrize(("rows_per_tablet", "tablets_per_file"), [(20, 1), (200, 1), (2, 4)])
def test_a_file_of_some_size_ends_with_its_tablet(rows_per_tablet, tablets_per_file):
    rows = [b"%04d" % n for n in range(400)]
    starts = [b"", *rows[rows_per_tablet::rows_per_tablet]]
    files = sorted_files([(key_of(row), bytes(80)) for row in rows], starts)
    spans = {1 + bisect_right(starts, checked(file).last_row) - bisect_right(starts, file.first_row) for file in files}
    assert spans == {tablets_per_file}


def test_a_row_over_the_limit_is_refused_by_name():
    cells = [edit(key_of(b"small"), bytes(700)), *(edit(key_of(b"wide", b"%d" % n), bytes(400)) for n in range(3))]
    assert [rows for *_, rows in Merge([cells[:3]]).files([], 10, 900, 1000)] == [1, 1]
    with pytest.raises(InvalidArgument, match=r"over 1,000 bytes for row .*wide"):
        list(Merge([cells]).files([], 10, 900, 1000))


def test_spilled_cells_have_no_name_and_a_bad_directory_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with contextlib.closing(Sorter(MEMORY)) as sorter:
        sorter.add(edit(key_of(b"r"), b"v"))
        sorter.spill()
        assert os.listdir(tmp_path) == []
    tmp_path.rmdir()
    with pytest.raises(ResourceExhausted, match=f"{tmp_path}.*TMPDIR"):
        Sorter(MEMORY).spill()
