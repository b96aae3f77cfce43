import pytest

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import v2
from tabletdb.protocol.errors import InvalidArgument
from tabletdb.rpc.digest import HASH_MODULUS
from tabletdb.tabletserver.read.digest import DigestRead
from tests.tabletserver.read.tablet import Tablet, schema_of


def digest_call(spacing=1, at_us=0, **request):
    asked = pb.DigestRequest(at_us=at_us, spacing=spacing)
    return pb.Call(method=pb.Call.DIGEST, digest=asked, request=v2.ReadRowsRequest(**request).SerializeToString())


def pages_of(tablet, pause_seconds=0.0, **options):
    """Each with how many pauses it made."""
    read, pages = DigestRead(digest_call(**options)), []

    async def pause():
        pauses.append(pause_seconds)
        return pause_seconds

    while not pages or pages[-1][0].has_more:
        pauses = []
        page = tablet.run(read.next_page(tablet.view(), pause))
        assert page.responses == []
        pages.append((page.summary, len(pauses)))
    return pages


def parts_of(tablet, **options):
    return [part for page, _ in pages_of(tablet, **options) for part in page.digest.parts]


def total(parts):
    return sum(int.from_bytes(part.sum) for part in parts) % HASH_MODULUS, sum(part.rows for part in parts)


def test_sums_do_not_depend_on_where_pages_and_parts_end(tmp_path):
    tablet = Tablet(tmp_path, schema_of(f=1)).put((b"%04d" % row, 1, b"q", 1, b"v") for row in range(3000))
    by_row = parts_of(tablet)
    assert [part.last_row for part in by_row] == [b"%04d" % row for row in range(3000)]
    assert len(pages_of(tablet, pause_seconds=1)) > 5
    coarse = parts_of(tablet, spacing=256, pause_seconds=1)
    assert total(coarse) == total(by_row)
    assert len(coarse) < 50


def test_a_wide_row_is_hashed_whole_in_many_slices(tmp_path):
    tablet = Tablet(tmp_path, schema_of(f=1)).put((b"wide", 1, b"%05d" % column, 1, b"v") for column in range(10_000))
    page, pauses = pages_of(tablet, pause_seconds=1)[0]
    assert (page.rows, list(page.digest.parts)) == (1, parts_of(tablet))
    assert pauses >= 9
    assert parts_of(tablet.put([(b"wide", 1, b"09999", 1, b"w")])) != list(page.digest.parts)


def test_a_moment_can_hide_more_versions_but_never_fewer(tmp_path):
    tablet = Tablet(tmp_path, schema_of(f=(1, {"max_age": {"seconds": 10}})), now_us=20_000_000)
    tablet.put([(b"expired", 1, b"", 5_000_000, b""), (b"old", 1, b"", 15_000_000, b"")])
    for at_us, rows in ((-(1 << 63), [b"old"]), (6_000_000, [b"old"]), (26_000_000, []), ((1 << 63) - 1, [])):
        assert [part.last_row for part in parts_of(tablet, at_us=at_us)] == rows


def test_no_page_names_a_row_that_is_hidden_from_the_caller(tmp_path):
    tablet = Tablet(tmp_path, schema_of(f=1)).put((b"hidden%04d" % row, 2, b"", 1, b"") for row in range(5000))
    tablet.put([(b"a", 1, b"", 1, b""), (b"z", 1, b"", 1, b"")]).partial = True
    pages = [page for page, _ in pages_of(tablet, pause_seconds=1)]
    assert len(pages) > 2
    assert not any(b"hidden" in page.SerializeToString() for page in pages)
    assert [part.last_row for page in pages for part in page.digest.parts] == [b"a", b"z"]


@pytest.mark.parametrize(
    "options", [{"spacing": 0}, {"rows_limit": 1}, {"reversed": True}, {"filter": {"pass_all_filter": True}}]
)
def test_what_a_digest_cannot_honour_is_refused(options):
    with pytest.raises(InvalidArgument, match="digest"):
        DigestRead(digest_call(**options))
