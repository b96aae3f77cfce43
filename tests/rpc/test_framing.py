"""gRPC's messages, deadlines and statuses as bytes."""

import gzip
import itertools
import tracemalloc
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tabletdb.protocol.errors import InvalidArgument, NotFound, Unavailable
from tabletdb.rpc import _http2 as http2
from tabletdb.rpc import framing
from tabletdb.rpc.budget import Budget
from tests.rpc.peer import PREFIX, Peer, framed
from tests.support.fuzz import mutants

quick = settings(derandomize=True, deadline=None)
messages = st.lists(st.tuples(st.integers(0, 1), st.binary(max_size=12)), max_size=6)


@quick
@given(messages, st.lists(st.integers(0, 100)), st.integers(0, 100))
def test_messages_come_out_whole_and_at_once_however_their_bytes_are_cut(sent, cuts, lost):
    data = b"".join(framed(message, flag) for flag, message in sent)
    ends = list(itertools.accumulate(5 + len(message) for _, message in sent))
    data, streams, peer = data[: max(len(data) - lost % 10, 0)], [], Peer()
    server = http2.Endpoint(lambda: streams.append(http2.Stream()) or streams[0], Budget(1 << 30))
    number = peer.call("/any", b"", ends=False)
    for start, end in itertools.pairwise([0, *sorted(min(cut, len(data)) for cut in cuts), len(data)]):
        peer.engine.send_data(number, data[start:end])
        server.receive(peer.engine.data_to_send())
        whole, [stream] = sum(at <= end for at in ends), streams
        assert [(isinstance(message, http2.Compressed), message) for message in stream.messages] == sent[:whole]
        has_prefix = end - [0, *ends][whole] >= 5
        assert stream.announced == (len(sent[whole][1]) if has_prefix else 0)
        assert not stream.announced or stream.is_compressed == sent[whole][0]


def test_the_length_that_a_peer_claims_takes_no_memory():
    peer, server = Peer(), http2.Endpoint(http2.Stream, Budget(1 << 30))
    peer.call("/any", PREFIX.pack(0, 1 << 30) + bytes(http2.UNADMITTED_BYTES - PREFIX.size), ends=False)
    tracemalloc.start()
    try:
        server.receive(peer.engine.data_to_send())
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert [stream.announced for stream in server.streams.values()] == [1 << 30]
    assert peak_bytes < 1 << 20


@quick
@given(st.binary(max_size=50), st.integers(0, 50), st.sampled_from([gzip.compress, zlib.compress]))
def test_a_compressed_message_is_given_whole_or_found_too_large(data, most, compress):
    assert framing.decompress(compress(data), most) == (data if len(data) <= most else None)


def test_a_damaged_compressed_message_never_passes_for_another():
    data, outcomes = bytes(range(200)) * 3, set()
    for mutant in mutants(gzip.compress(data, mtime=0), zlib.compress(data)):
        try:
            outcomes.add(framing.decompress(mutant, 1000))
        except InvalidArgument:
            outcomes.add("refused")
    assert outcomes - {None} == {data, "refused"}


@quick
@given(st.floats(0, 7 * 24 * 3600))
def test_a_timeout_arrives_as_it_was_sent(seconds):
    assert framing.timeout_seconds(framing.timeout_header(seconds)[1]) == pytest.approx(seconds, 1e-4, 1.1e-3)


@pytest.mark.parametrize("value", [b"", b"S", b"1", b"-1S", b"1.5S", b"1s", b" 1S", b"123456789S", b"\xb2S"])
def test_a_malformed_timeout_is_refused(value):
    with pytest.raises(InvalidArgument):
        framing.timeout_seconds(value)


@quick
@given(st.text(), st.sampled_from([1, 1000]))
def test_any_message_travels_in_a_header_that_clients_accept(text, copies):
    headers = dict(framing.status_headers(NotFound(text * copies)))
    message = headers[b"grpc-message"]
    assert len(message) < 7500 and message == message.strip() and all(0x20 <= byte < 0x7F for byte in message)
    error = framing.status_error(headers, "s:1")
    assert (type(error), str(error)) == (NotFound, (text * copies)[:600].strip())


@pytest.mark.parametrize("headers", [{}, {b"grpc-status": b"x"}, {b"grpc-status": b"1"}])
def test_an_answer_with_no_usable_status_leaves_its_call_in_doubt(headers):
    assert type(framing.status_error(headers, "s:1")) is Unavailable
