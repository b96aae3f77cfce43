"""The service google.longrunning.Operations. Our calls return when their work is done, so every operation is."""

from google.longrunning import operations_pb2 as lro
from google.protobuf.empty_pb2 import Empty

from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.clock import Clock
from tabletdb.protocol.errors import NotFound, Unimplemented
from tabletdb.rpc.server import ServerCall
from tabletdb.tabletserver.frontend import rights
from tabletdb.tabletserver.frontend.bigtable.fields import id_of, page_of
from tabletdb.tabletserver.frontend.bigtable.records import MAX_RECORD_BYTES, Records
from tabletdb.tabletserver.frontend.dispatcher import rpc

_REMEMBERED = 100


class Operations:
    def __init__(self, records: Records, clock: Clock) -> None:
        self._records = records
        self._clock = clock

    async def finished(self, result: Message, metadata: Message, timeout: float) -> Message:
        operation = lro.Operation(name=f"operations/{result.name}/operations/{self._clock.now_us()}", done=True)
        operation.response.Pack(result)
        operation.metadata.Pack(metadata)
        is_small = operation.ByteSize() <= MAX_RECORD_BYTES
        record = operation if is_small else lro.Operation(name=operation.name, done=True)
        earlier = await self._records.under(lro.Operation, "", timeout)
        earlier.sort(key=lambda other: int(id_of(other.name)), reverse=True)
        await self._records.change(timeout, put=[record], delete=earlier[_REMEMBERED - 1 :])
        return operation

    @rpc(lro.GetOperationRequest, lro.Operation, rights.admin_of_all)
    async def get_operation(self, request: Message, call: ServerCall) -> Message:
        operation = await self._records.get(lro.Operation, request.name, call.timeout)
        if operation is None:
            raise NotFound(f"no operation {request.name[:200]!r} is among the latest {_REMEMBERED}")
        return operation

    @rpc(lro.WaitOperationRequest, lro.Operation, rights.admin_of_all)
    async def wait_operation(self, request: Message, call: ServerCall) -> Message:
        return await self.get_operation(request, call)

    @rpc(lro.CancelOperationRequest, Empty, rights.admin_of_all)
    async def cancel_operation(self, request: Message, call: ServerCall) -> Message:
        await self.get_operation(request, call)
        return Empty()

    @rpc(lro.DeleteOperationRequest, Empty, rights.admin_of_all)
    async def delete_operation(self, request: Message, call: ServerCall) -> Message:
        await self._records.change(call.timeout, delete=[await self.get_operation(request, call)])
        return Empty()

    @rpc(lro.ListOperationsRequest, lro.ListOperationsResponse, rights.admin_of_all)
    async def list_operations(self, request: Message, call: ServerCall) -> Message:
        if request.filter:
            raise Unimplemented("filter is not supported for operations")
        below = request.name.removeprefix("operations").strip("/")
        prefix = f"operations/{below}/" if below else ""
        page, token = page_of(await self._records.under(lro.Operation, prefix, call.timeout), request)
        return lro.ListOperationsResponse(operations=page, next_page_token=token)
