"""The calls of a bulk load that take long. Each may be repeated freely."""

from collections.abc import Awaitable

from crc32c import crc32c

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import DeadlineExceeded, OutcomeUnknown
from tabletdb.rpc.keyspace import Tablet
from tabletdb.rpc.methods import IsLost
from tabletdb.rpc.retry import Attempts
from tabletdb.rpc.router import Router

_LONGEST_COMMIT_SECONDS = 24 * 3600.0
# More than it takes to find that a server is silent.
_PROOF_OF_LIFE_SECONDS = 5.0


def upload_request(load: pb.LoadRequest, table_id: int, data: bytes) -> pb.UploadRequest:
    return pb.UploadRequest(table=load.table, load=load.load, data=data, crc32c=crc32c(data), table_id=table_id)


async def upload(router: Router, request: pb.UploadRequest, first_row: bytes, timeout: float) -> str:
    """The file's name. Any server would take it; the one that is to attach it spreads the work as the rows are."""

    def attempt(tablet: Tablet, seconds: float, is_lost: IsLost) -> Awaitable[pb.LoadFileName]:
        return router.network.request(tablet.address, "UploadLoadFile", request, seconds, is_lost)

    attempts = Attempts(router.clock, timeout)
    attempts.table_id = request.table_id
    return (await router.route(request.table, first_row, attempts, attempt)).name


async def commit(router: Router, request: pb.LoadRequest, timeout: float) -> None:
    """Time that a live server spends on it does not use up the `timeout` for finding another."""
    deadline, in_doubt = router.clock.monotonic() + _LONGEST_COMMIT_SECONDS, False
    while True:
        begun = router.clock.monotonic()
        try:
            await router.admin("CommitLoad", request, timeout, deadline - begun)
            return
        except DeadlineExceeded as error:
            in_doubt = in_doubt or isinstance(error, OutcomeUnknown)
            if begun + timeout + _PROOF_OF_LIFE_SECONDS < router.clock.monotonic() < deadline:
                continue
            if in_doubt:
                raise OutcomeUnknown(f"load {request.load} can be committed again to be sure of it: {error}") from error
            raise
