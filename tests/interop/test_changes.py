"""Google's change streams on bare gRPC, held to the rules of the Java client's state machine."""

import subprocess
import time
from datetime import timedelta
from typing import NamedTuple

import pytest

from tabletdb import Family
from tabletdb.protocol.bigtable import v2
from tests.interop import downloads
from tests.interop.raw import DATA, Api, Code, refused
from tests.interop.test_official_clients import environment_for

Kind = v2.ReadChangeStreamResponse.DataChange
LARGE = bytes(range(251)) * 10_000
WHOLE, LOWER, UPPER = (b"", b""), (b"", b"m"), (b"m", b"")


class Change(NamedTuple):
    first: Kind
    mutations: list
    token: str


@pytest.fixture
def table(db, table_id):
    yield db.create_table(table_id, {"f": Family(), "g": Family(max_versions=1)}, history=timedelta(days=1))
    db.drop_table(table_id, purge=True)


@pytest.fixture
def api(server, table):
    api = Api(server.address, "projects/local/instances/local")
    api.table = f"{api.instance}/tables/{table.name}"
    with api.channel:
        yield api


def now(offset_seconds=0):
    seconds, nanos = divmod(time.time_ns(), 10**9)
    return {"seconds": seconds + offset_seconds, "nanos": nanos}


def partition(bounds):
    return {"row_range": {"start_key_closed": bounds[0], "end_key_open": bounds[1]}}


def bounds_of(partition):
    return partition.row_range.start_key_closed, partition.row_range.end_key_open


def read(api, bounds, *tokens, **fields):
    """Yields Changes, heartbeats, and at last a CloseStream."""
    if tokens:
        fields["continuation_tokens"] = {"tokens": tokens}
    request = v2.ReadChangeStreamRequest(table_name=api.table, partition=partition(bounds), **fields)
    call = api.channel.unary_stream(f"/{DATA}/ReadChangeStream")(request.SerializeToString(), timeout=30)
    responses, watermark_us = map(v2.ReadChangeStreamResponse.FromString, call), 0
    for response in responses:
        if response.HasField("close_stream"):
            close = response.close_stream
            assert bool(close.continuation_tokens) == bool(close.status.code)
            assert len(close.new_partitions) == len(close.continuation_tokens)
            assert next(responses, None) is None
            yield close
            return
        if response.HasField("heartbeat"):
            last = record = response.heartbeat
            assert bounds_of(last.continuation_token.partition) == bounds and last.continuation_token.token
        else:
            record, last = merged(response.data_change, responses)
            assert record.first.commit_timestamp.ToMicroseconds() > watermark_us
        assert watermark_us <= (watermark_us := last.estimated_low_watermark.ToMicroseconds()) > 0
        yield record
    pytest.fail("the stream ended without a CloseStream")


def merged(first, responses):
    assert first.row_key and first.HasField("commit_timestamp")
    assert first.type_ == (Kind.USER if first.source_cluster_id else Kind.GARBAGE_COLLECTION)
    part, mutations, unfinished = first, [], None
    while True:
        assert part.chunks
        for index, chunk in enumerate(part.chunks):
            mutation, info = chunk.mutation, chunk.chunk_info
            assert mutation.WhichOneof("mutation") not in (None, "delete_from_row")
            if unfinished:
                cell = mutations[-1].set_cell
                assert (index, info.chunked_value_size, info.chunked_value_offset) == (0, unfinished, len(cell.value))
                cell.value += mutation.set_cell.value
            else:
                assert info.chunked_value_offset == 0
                mutations.append(mutation)
            if chunk.HasField("chunk_info"):
                assert info.last_chunk == (len(mutations[-1].set_cell.value) == info.chunked_value_size > 0)
                unfinished = None if info.last_chunk else info.chunked_value_size
                assert info.last_chunk or index == len(part.chunks) - 1
        if part.done:
            assert part.token and not unfinished
            return Change(first, mutations, part.token), part
        part = next(responses).data_change
        assert part.type_ == Kind.CONTINUATION and not part.row_key


def values(records):
    return [step.set_cell.value for each in records if isinstance(each, Change) for step in each.mutations]


def test_changes_come_whole_and_the_stream_closes_at_its_end_time(db, api, table):
    start = now()
    table.put("r", {"f:a": "small", "f:b": LARGE, "f:c": LARGE, "g:": "old"})
    table.put("r", {"g:": "new"})
    db.compact(table.name)
    table.delete("r")
    end = now()
    table.put("r", {"f:": "too late"})

    *changes, close = read(api, WHOLE, start_time=start, end_time=end)
    assert close.status.code == 0
    [collected] = [change for change in changes if change.first.type_ == Kind.GARBAGE_COLLECTION]
    assert [step.delete_from_column.family_name for step in collected.mutations] == ["g"]
    *puts, deleted = [change for change in changes if change is not collected]
    assert values(puts) == [b"small", LARGE, LARGE, b"old", b"new"]
    assert [step.delete_from_family.family_name for step in deleted.mutations] == ["f", "g"]
    assert deleted.first.source_cluster_id == "local-c1"

    token = {"partition": partition(WHOLE), "token": changes[0].token}
    assert [change.mutations for change in list(read(api, WHOLE, token, end_time=end))[:-1]] == [
        change.mutations for change in changes[1:]
    ]


def test_heartbeats_carry_a_token_and_a_watermark_that_rises(api, table):
    stream = read(api, WHOLE, heartbeat_duration={"nanos": 50_000_000})
    first, moment = next(stream), time.time_ns()
    assert any(beat.estimated_low_watermark.ToNanoseconds() > moment for beat in stream)
    table.put("r", {"f:": "1"})
    assert values([next(record for record in stream if isinstance(record, Change))]) == [b"1"]
    assert values(read(api, WHOLE, first.continuation_token, end_time=now())) == [b"1"]


def test_a_split_and_a_merge_hand_over_to_new_partitions(db, api, table):
    def put(value):
        for key in "az":
            table.put(key, {"f:": key + value})

    start = now()
    put("1")
    stream = read(api, WHOLE, start_time=start)
    assert values([next(stream), next(stream)]) == [b"a1", b"z1"]
    db.split(table.name, "m")
    *_, close = stream
    assert close.status.code == Code.OUT_OF_RANGE.value[0]
    initial = [bounds_of(response.partition) for response in api.data("GenerateInitialChangeStreamPartitions")]
    assert list(map(bounds_of, close.new_partitions)) == initial == [LOWER, UPPER]

    put("2")
    halves = [read(api, bounds_of(token.partition), token) for token in close.continuation_tokens]
    assert values(map(next, halves)) == [b"a2", b"z2"]
    db.merge(table.name, "m")
    closes = [list(half)[-1] for half in halves]
    assert [list(map(bounds_of, close.new_partitions)) for close in closes] == [[WHOLE], [WHOLE]]
    lower, upper = (close.continuation_tokens[0] for close in closes)

    put("3")
    assert sorted(values(read(api, WHOLE, upper, lower, end_time=now()))) == [b"a3", b"z3"]
    for bounds, tokens in [(WHOLE, [lower]), (WHOLE, [lower, upper, upper]), (LOWER, [lower, upper])]:
        with refused(Code.INVALID_ARGUMENT, "cover the partition exactly"):
            next(read(api, bounds, *tokens))
    with refused(Code.INVALID_ARGUMENT, "not of the partition"):
        next(read(api, WHOLE, {"partition": partition(WHOLE), "token": lower.token}))


def test_bad_requests_are_refused(db, api, table):
    for fields, cause in [
        ({"start_time": now(-60)}, "the earliest time kept is"),
        ({"start_time": now(60)}, "future"),
        ({"start_time": now(), "end_time": now(-1)}, "end_time"),
        ({"heartbeat_duration": {"seconds": -1}}, "negative"),
        ({"continuation_tokens": {}}, "cover the partition exactly"),
        ({"continuation_tokens": {"tokens": [{"token": "nonsense"}]}}, "no token"),
    ]:
        with refused(Code.INVALID_ARGUMENT, cause):
            next(read(api, WHOLE, **fields))
    db.alter_table(table.name, history=False)
    for method in ("GenerateInitialChangeStreamPartitions", "ReadChangeStream"):
        with refused(Code.FAILED_PRECONDITION, "keeps no history"):
            api.data(method)


@pytest.mark.slow
@pytest.mark.timeout(1200)
def test_googles_java_client_reads_across_a_split_and_a_merge(server, db, table):
    command = [*downloads.java("Follow.java"), table.name, str(time.time_ns() // 1000)]
    with subprocess.Popen(command, env=environment_for(server), stdout=subprocess.PIPE, text=True) as java:

        def printed(count):
            return sorted(java.stdout.readline().strip() for _ in range(count))

        try:
            table.put("a", {"f:1": "x", "f:2": LARGE})
            assert printed(2) == [f"a USER 1 {len(LARGE)}", "heartbeat"]
            db.split(table.name, "m")
            table.put("z", {"f:": "yy"})
            table.delete("a")
            assert printed(4) == ["a USER DeleteFamily", "reading -m", "reading m-", "z USER 2"]
            db.merge(table.name, "m")
            table.put("last", {"f:": "zzz"})
            assert printed(2) == ["last USER 3", "reading -"]
        finally:
            java.kill()
