"""Who is calling, and what they may do. A cluster without a secret lets everyone do everything."""

import hashlib
import hmac
import re
from collections.abc import Iterable
from contextvars import ContextVar

from tabletdb.protocol import tabletdb_pb2 as pb
from tabletdb.protocol.errors import InvalidArgument, NotServed, PermissionDenied, Unauthenticated
from tabletdb.protocol.names import TableName, check_family_name, check_view_id
from tabletdb.protocol.replication import token_name
from tabletdb.protocol.visibility import Labels, check_labels

READ, WRITE, ADMIN, REPLICATE = pb.Grant.READ, pb.Grant.WRITE, pb.Grant.ADMIN, pb.Grant.REPLICATE
EVERY_TABLE = "*"
# Among the families that a right covers, this one stands for all.
WHOLE_TABLE = ""

_TOKEN_NAME = re.compile(r"[_a-zA-Z0-9][-_.@a-zA-Z0-9]{0,63}")
_LINK_TOKEN_NAME = re.compile(r"replication-[0-9a-f]{16}")
_MAX_GRANTS = 1000


class Rights:
    """A token's. Admin includes read and write; neither of those includes the other."""

    def __init__(self, token: pb.Token, *, sees_all: bool = False, view: str = "") -> None:
        """A grant on an authorized view counts only with that `view`, and then as one on its table."""
        self.token = token
        # None sees every cell. No grant does, not even admin.
        self.labels = None if sees_all else Labels(token.labels)
        self._families: dict[tuple[int, str], set[str]] = {}
        for grant in token.grants:
            if grant.view in ("", view):
                for right in (READ, WRITE, ADMIN) if grant.right == ADMIN else (grant.right,):
                    self._families.setdefault((right, grant.table), set()).add(grant.family)
        self.is_admin = WHOLE_TABLE in self._families.get((ADMIN, EVERY_TABLE), ())
        self._views = {grant.view for grant in token.grants} - {"", view}
        self._through: dict[str, Rights] = {}

    def through(self, view: str) -> "Rights":
        """For a call that the authorized view with this id confines."""
        if view not in self._views:
            return self
        if view not in self._through:
            self._through[view] = Rights(self.token, view=view)
        return self._through[view]

    def families(self, right: "pb.Grant.Right", table: str) -> set[str]:
        return self._families.get((right, table), set()) | self._families.get((right, EVERY_TABLE), set())

    def known_families(self, table: str) -> set[str]:
        return self.families(READ, table) | self.families(WRITE, table)

    def require(self, right: "pb.Grant.Right", table: str, family: str = WHOLE_TABLE) -> None:
        if self.families(right, table).isdisjoint((WHOLE_TABLE, family)):
            what = f"family {family[:80]!r} of" if family else "all of"
            raise self.denial(f"{pb.Grant.Right.Name(right).lower()} on {what} table {TableName.parse(table).id}")

    def require_some(self, table: str, right: "pb.Grant.Right | None" = None) -> None:
        """A right, or any right, on at least one family."""
        if not (self.known_families(table) if right is None else self.families(right, table)):
            needed = "a grant" if right is None else pb.Grant.Right.Name(right).lower()
            raise self.denial(f"{needed} on table {TableName.parse(table).id}")

    def require_admin(self) -> None:
        if not self.is_admin:
            raise self.denial("admin on '*'")

    def require_cluster(self) -> None:
        if self is not CLUSTER:
            raise PermissionDenied("only the cluster's own servers may make this call")

    def is_peer(self, table: str, link: int) -> bool:
        return self.token.name == token_name(link) and bool(self.families(REPLICATE, table))

    def require_peer(self, table: str, link: int) -> None:
        """No grant will do, since what comes over a link passes over labels and over a follower's refusal of writes."""
        if self is not CLUSTER and not self.is_peer(table, link):
            raise PermissionDenied("only the site at the other end of the link may make this call")

    def denial(self, needed: str) -> PermissionDenied:
        return PermissionDenied(f"token {self.token.name} may not do this: it needs {needed}")


CLUSTER = Rights(pb.Token(name="cluster", grants=[pb.Grant(right=ADMIN, table=EVERY_TABLE)]), sees_all=True)
NOBODY = Rights(pb.Token(name="(none)"))

# Set for each request as it is let in, and inherited by the tasks that it starts.
caller: ContextVar[Rights] = ContextVar("caller", default=NOBODY)


class Keyring:
    """The cluster's secret, and the tokens that the master last gave."""

    def __init__(self, cluster_secret: str | None) -> None:
        self._cluster_digest = digest_of(cluster_secret) if cluster_secret else None
        self._by_digest: dict[bytes, Rights] | None = None

    @property
    def is_open(self) -> bool:
        return self._cluster_digest is None

    def replace(self, tokens: Iterable[pb.Token]) -> None:
        known = self._by_digest or {}
        self._by_digest = {
            token.sha256: rights if (rights := known.get(token.sha256)) and rights.token == token else Rights(token)
            for token in tokens
        }

    def authenticate(self, authorization: str | None) -> Rights:
        """From the value of an `authorization` header."""
        if self._cluster_digest is None:
            return CLUSTER
        scheme, _, secret = (authorization or "").partition(" ")
        if scheme.lower() != "bearer" or not secret:
            raise Unauthenticated("this cluster needs a token: set TABLETDB_TOKEN, or send `authorization: Bearer …`")
        digest = digest_of(secret)
        return CLUSTER if hmac.compare_digest(digest, self._cluster_digest) else self.look_up(digest)

    def look_up(self, digest: bytes) -> Rights:
        if self._by_digest is None:
            raise NotServed("this server has not had the cluster's tokens from a master yet")
        if (rights := self._by_digest.get(digest)) is None:
            raise Unauthenticated("the token is unknown or has been revoked")
        return rights

    def current(self, rights: Rights) -> Rights:
        """The rights as they are now, for a caller who was let in some time ago."""
        if rights is CLUSTER or self.is_open:
            return CLUSTER
        return self.look_up(rights.token.sha256)


def digest_of(secret: str) -> bytes:
    # Secrets are random and long, so a slow hash would add nothing.
    return hashlib.sha256(secret.strip().encode("utf-8", "replace")).digest()


def governing_table(table: pb.Table) -> str:
    """The name that grants must give. A snapshot is governed by the table that it was made from."""
    return table.origin.table if TableName.parse(table.name).is_snapshot else table.name


def check_token(token: pb.Token) -> None:
    if not _TOKEN_NAME.fullmatch(token.name) or token.name == CLUSTER.token.name:
        raise InvalidArgument(
            f"token name {token.name[:80]!r} is not valid: the limit is 64 letters, digits, '_', '-', '.' and '@'"
        )
    if _LINK_TOKEN_NAME.fullmatch(token.name) or any(grant.right == REPLICATE for grant in token.grants):
        raise InvalidArgument("a token with such a name or right is a link's, which only `replicate` makes")
    if len(token.sha256) != hashlib.sha256().digest_size:
        raise InvalidArgument("sha256 must be the SHA-256 digest of the token's secret")
    if not 0 < len(token.grants) <= _MAX_GRANTS:
        raise InvalidArgument(f"a token needs at least one grant, and the limit is {_MAX_GRANTS:,}")
    check_labels(token.labels)
    for grant in token.grants:
        if grant.right not in (READ, WRITE, ADMIN):
            raise InvalidArgument(f"right {grant.right} is unknown")
        if grant.table != EVERY_TABLE and ((name := TableName.parse(grant.table)).is_snapshot or name.is_metadata):
            raise InvalidArgument("a grant names a table: its snapshots follow it, and METADATA needs admin on '*'")
        if grant.family:
            check_family_name(grant.family)
        if grant.view:
            check_view_id(grant.view)
            if grant.right == ADMIN or grant.table == EVERY_TABLE:
                raise InvalidArgument("a grant on an authorized view is read or write, and names the view's table")
