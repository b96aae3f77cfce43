"""Logical views: named queries, which the master keeps as Google's LogicalView messages."""

import hashlib
import re

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.bigtable import Message, admin
from tabletdb.protocol.errors import Aborted, AlreadyExists, FailedPrecondition, InvalidArgument, NotFound
from tabletdb.sql.plan import Request, View
from tabletdb.tabletserver.frontend.bigtable.fields import INSTANCE, id_of, instance_of, parts_of
from tabletdb.tabletserver.frontend.bigtable.records import AskMaster, Records
from tabletdb.tabletserver.query.plans import Plans

_NAME = f"{INSTANCE}/logicalViews/*"
_ID = re.compile(r"[_a-zA-Z0-9][-_.a-zA-Z0-9]{0,127}")


class Views:
    def __init__(self, ask_master: AskMaster, plans: Plans) -> None:
        self._ask_master = ask_master
        self._records = Records(ask_master)
        self._plans = plans

    async def of(self, instance: str, timeout: float) -> list[Message]:
        parts_of(instance, INSTANCE, "parent")
        return await self._records.under(admin.LogicalView, f"{instance}/logicalViews/", timeout)

    async def find(self, name: str, timeout: float) -> Message | None:
        parts_of(name, _NAME, "name")
        return await self._records.get(admin.LogicalView, name, timeout)

    async def get(self, name: str, etag: str, timeout: float) -> Message:
        """An empty `etag` fits any."""
        if (view := await self.find(name, timeout)) is None:
            raise NotFound(f"no such view: {id_of(name)[:128]}")
        if etag and etag != view.etag:
            raise Aborted(f"the view {id_of(name)} has changed since it had that etag")
        return view

    async def create(self, view: Message, timeout: float) -> Message:
        if await self.find(view.name, timeout):
            raise AlreadyExists(f"the view {id_of(view.name)} already exists")
        prefix = f"{instance_of(view.name)}/tables/{id_of(view.name)}"
        tables = (await self._ask_master("ListTables", pb.ListRequest(prefix=prefix), timeout)).tables
        if any(table.name == prefix for table in tables):
            raise AlreadyExists(f"there is a table named {id_of(view.name)}")
        await self._records.change(timeout, create=[view := await self._checked(view, timeout)])
        return view

    async def replace(self, old: Message, new: Message, timeout: float) -> Message:
        view = await self._checked(new, timeout) if new.query != old.query else _with_etag(new)
        await self._records.change(timeout, expect=[old], put=[view])
        return view

    async def delete(self, view: Message, timeout: float) -> None:
        if view.deletion_protection:
            raise FailedPrecondition(f"the view {id_of(view.name)} is protected against deletion")
        await self._records.change(timeout, expect=[view], delete=[view])

    async def _checked(self, view: Message, timeout: float) -> Message:
        if not _ID.fullmatch(name := id_of(view.name)):
            raise InvalidArgument(f"a view's id is 1 to 128 letters, digits, '_', '-' and '.', unlike {name[:140]!r}")
        # It is among its own sources, so that it cannot come to name itself.
        request = Request(view.query, (), {name: View(view.query)})
        plan, _ = await self._plans.plan(instance_of(view.name), request, timeout)
        names = {column.name.lower() for column in plan.columns}
        if "" in names or len(names) < len(plan.columns):
            raise InvalidArgument("each of a view's columns needs a name of its own: give one with AS")
        return _with_etag(view)


def _with_etag(view: Message) -> Message:
    kept = admin.LogicalView(name=view.name, query=view.query, deletion_protection=view.deletion_protection)
    kept.etag = hashlib.sha256(kept.SerializeToString()).hexdigest()[:16]
    return kept
