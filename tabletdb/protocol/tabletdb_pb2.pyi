from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Family(_message.Message):
    __slots__ = ("id", "name", "gc_rule", "value_type", "group")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    GC_RULE_FIELD_NUMBER: _ClassVar[int]
    VALUE_TYPE_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    id: int
    name: str
    gc_rule: bytes
    value_type: bytes
    group: str
    def __init__(self, id: _Optional[int] = ..., name: _Optional[str] = ..., gc_rule: _Optional[bytes] = ..., value_type: _Optional[bytes] = ..., group: _Optional[str] = ...) -> None: ...

class AuthorizedView(_message.Message):
    __slots__ = ("id", "row_prefixes", "families", "etag", "deletion_protection")
    class Qualifiers(_message.Message):
        __slots__ = ("whole", "prefixes")
        WHOLE_FIELD_NUMBER: _ClassVar[int]
        PREFIXES_FIELD_NUMBER: _ClassVar[int]
        whole: _containers.RepeatedScalarFieldContainer[bytes]
        prefixes: _containers.RepeatedScalarFieldContainer[bytes]
        def __init__(self, whole: _Optional[_Iterable[bytes]] = ..., prefixes: _Optional[_Iterable[bytes]] = ...) -> None: ...
    class FamiliesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: AuthorizedView.Qualifiers
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[AuthorizedView.Qualifiers, _Mapping]] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    ROW_PREFIXES_FIELD_NUMBER: _ClassVar[int]
    FAMILIES_FIELD_NUMBER: _ClassVar[int]
    ETAG_FIELD_NUMBER: _ClassVar[int]
    DELETION_PROTECTION_FIELD_NUMBER: _ClassVar[int]
    id: str
    row_prefixes: _containers.RepeatedScalarFieldContainer[bytes]
    families: _containers.MessageMap[str, AuthorizedView.Qualifiers]
    etag: str
    deletion_protection: bool
    def __init__(self, id: _Optional[str] = ..., row_prefixes: _Optional[_Iterable[bytes]] = ..., families: _Optional[_Mapping[str, AuthorizedView.Qualifiers]] = ..., etag: _Optional[str] = ..., deletion_protection: _Optional[bool] = ...) -> None: ...

class Table(_message.Message):
    __slots__ = ("id", "name", "version", "families", "next_family_id", "millisecond_timestamps", "deletion_protection", "created_us", "origin", "request_ids", "expires_us", "annotations", "views", "history_us", "history_since_us", "name_epoch", "history_kept_from_us", "replication")
    class AnnotationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    FAMILIES_FIELD_NUMBER: _ClassVar[int]
    NEXT_FAMILY_ID_FIELD_NUMBER: _ClassVar[int]
    MILLISECOND_TIMESTAMPS_FIELD_NUMBER: _ClassVar[int]
    DELETION_PROTECTION_FIELD_NUMBER: _ClassVar[int]
    CREATED_US_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    REQUEST_IDS_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_US_FIELD_NUMBER: _ClassVar[int]
    ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    HISTORY_US_FIELD_NUMBER: _ClassVar[int]
    HISTORY_SINCE_US_FIELD_NUMBER: _ClassVar[int]
    NAME_EPOCH_FIELD_NUMBER: _ClassVar[int]
    HISTORY_KEPT_FROM_US_FIELD_NUMBER: _ClassVar[int]
    REPLICATION_FIELD_NUMBER: _ClassVar[int]
    id: int
    name: str
    version: int
    families: _containers.RepeatedCompositeFieldContainer[Family]
    next_family_id: int
    millisecond_timestamps: bool
    deletion_protection: bool
    created_us: int
    origin: Origin
    request_ids: _containers.RepeatedScalarFieldContainer[bytes]
    expires_us: int
    annotations: _containers.ScalarMap[str, bytes]
    views: _containers.RepeatedCompositeFieldContainer[AuthorizedView]
    history_us: int
    history_since_us: int
    name_epoch: int
    history_kept_from_us: int
    replication: Replication
    def __init__(self, id: _Optional[int] = ..., name: _Optional[str] = ..., version: _Optional[int] = ..., families: _Optional[_Iterable[_Union[Family, _Mapping]]] = ..., next_family_id: _Optional[int] = ..., millisecond_timestamps: _Optional[bool] = ..., deletion_protection: _Optional[bool] = ..., created_us: _Optional[int] = ..., origin: _Optional[_Union[Origin, _Mapping]] = ..., request_ids: _Optional[_Iterable[bytes]] = ..., expires_us: _Optional[int] = ..., annotations: _Optional[_Mapping[str, bytes]] = ..., views: _Optional[_Iterable[_Union[AuthorizedView, _Mapping]]] = ..., history_us: _Optional[int] = ..., history_since_us: _Optional[int] = ..., name_epoch: _Optional[int] = ..., history_kept_from_us: _Optional[int] = ..., replication: _Optional[_Union[Replication, _Mapping]] = ...) -> None: ...

class Replication(_message.Message):
    __slots__ = ("links", "schema_version", "site", "is_copying", "origin")
    LINKS_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_VERSION_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    IS_COPYING_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    links: _containers.RepeatedCompositeFieldContainer[Link]
    schema_version: int
    site: int
    is_copying: bool
    origin: str
    def __init__(self, links: _Optional[_Iterable[_Union[Link, _Mapping]]] = ..., schema_version: _Optional[int] = ..., site: _Optional[int] = ..., is_copying: _Optional[bool] = ..., origin: _Optional[str] = ...) -> None: ...

class Link(_message.Message):
    __slots__ = ("id", "table", "address", "servers", "cluster", "is_source", "two_way", "broken", "home", "is_promoted", "created_us", "is_sending_copy")
    ID_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    IS_SOURCE_FIELD_NUMBER: _ClassVar[int]
    TWO_WAY_FIELD_NUMBER: _ClassVar[int]
    BROKEN_FIELD_NUMBER: _ClassVar[int]
    HOME_FIELD_NUMBER: _ClassVar[int]
    IS_PROMOTED_FIELD_NUMBER: _ClassVar[int]
    CREATED_US_FIELD_NUMBER: _ClassVar[int]
    IS_SENDING_COPY_FIELD_NUMBER: _ClassVar[int]
    id: int
    table: str
    address: str
    servers: _containers.RepeatedScalarFieldContainer[str]
    cluster: str
    is_source: bool
    two_way: bool
    broken: str
    home: str
    is_promoted: bool
    created_us: int
    is_sending_copy: bool
    def __init__(self, id: _Optional[int] = ..., table: _Optional[str] = ..., address: _Optional[str] = ..., servers: _Optional[_Iterable[str]] = ..., cluster: _Optional[str] = ..., is_source: _Optional[bool] = ..., two_way: _Optional[bool] = ..., broken: _Optional[str] = ..., home: _Optional[str] = ..., is_promoted: _Optional[bool] = ..., created_us: _Optional[int] = ..., is_sending_copy: _Optional[bool] = ...) -> None: ...

class Origin(_message.Message):
    __slots__ = ("table", "snapshot", "started_us", "finished_us", "bytes")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    STARTED_US_FIELD_NUMBER: _ClassVar[int]
    FINISHED_US_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    table: str
    snapshot: str
    started_us: int
    finished_us: int
    bytes: int
    def __init__(self, table: _Optional[str] = ..., snapshot: _Optional[str] = ..., started_us: _Optional[int] = ..., finished_us: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...

class LocateRequest(_message.Message):
    __slots__ = ("table", "key", "reverse", "limit")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    REVERSE_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    table: str
    key: bytes
    reverse: bool
    limit: int
    def __init__(self, table: _Optional[str] = ..., key: _Optional[bytes] = ..., reverse: _Optional[bool] = ..., limit: _Optional[int] = ...) -> None: ...

class Location(_message.Message):
    __slots__ = ("tablet", "start", "end", "address", "bytes", "epoch")
    TABLET_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    tablet: int
    start: bytes
    end: bytes
    address: str
    bytes: int
    epoch: int
    def __init__(self, tablet: _Optional[int] = ..., start: _Optional[bytes] = ..., end: _Optional[bytes] = ..., address: _Optional[str] = ..., bytes: _Optional[int] = ..., epoch: _Optional[int] = ...) -> None: ...

class Locations(_message.Message):
    __slots__ = ("table", "tablets", "servers")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    TABLETS_FIELD_NUMBER: _ClassVar[int]
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    table: Table
    tablets: _containers.RepeatedCompositeFieldContainer[Location]
    servers: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, table: _Optional[_Union[Table, _Mapping]] = ..., tablets: _Optional[_Iterable[_Union[Location, _Mapping]]] = ..., servers: _Optional[_Iterable[str]] = ...) -> None: ...

class WriteId(_message.Message):
    __slots__ = ("client", "number", "finished_below", "entries")
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    FINISHED_BELOW_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    client: bytes
    number: int
    finished_below: int
    entries: bytes
    def __init__(self, client: _Optional[bytes] = ..., number: _Optional[int] = ..., finished_below: _Optional[int] = ..., entries: _Optional[bytes] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("method", "tablet", "request", "write", "timeout_ms", "repeat_key_inside_values", "on_behalf_of", "is_grouped", "where", "view", "name_epoch", "digest")
    class Method(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        READ_ROWS: _ClassVar[Call.Method]
        MUTATE_ROWS: _ClassVar[Call.Method]
        CHECK_AND_MUTATE_ROW: _ClassVar[Call.Method]
        READ_MODIFY_WRITE_ROW: _ClassVar[Call.Method]
        DELETE_RANGE: _ClassVar[Call.Method]
        SAMPLE: _ClassVar[Call.Method]
        QUERY: _ClassVar[Call.Method]
        READ_CHANGES: _ClassVar[Call.Method]
        FOLLOW: _ClassVar[Call.Method]
        SHIP: _ClassVar[Call.Method]
        PROGRESS: _ClassVar[Call.Method]
        DIGEST: _ClassVar[Call.Method]
    READ_ROWS: Call.Method
    MUTATE_ROWS: Call.Method
    CHECK_AND_MUTATE_ROW: Call.Method
    READ_MODIFY_WRITE_ROW: Call.Method
    DELETE_RANGE: Call.Method
    SAMPLE: Call.Method
    QUERY: Call.Method
    READ_CHANGES: Call.Method
    FOLLOW: Call.Method
    SHIP: Call.Method
    PROGRESS: Call.Method
    DIGEST: Call.Method
    METHOD_FIELD_NUMBER: _ClassVar[int]
    TABLET_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_MS_FIELD_NUMBER: _ClassVar[int]
    REPEAT_KEY_INSIDE_VALUES_FIELD_NUMBER: _ClassVar[int]
    ON_BEHALF_OF_FIELD_NUMBER: _ClassVar[int]
    IS_GROUPED_FIELD_NUMBER: _ClassVar[int]
    WHERE_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    NAME_EPOCH_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    method: Call.Method
    tablet: int
    request: bytes
    write: WriteId
    timeout_ms: int
    repeat_key_inside_values: bool
    on_behalf_of: bytes
    is_grouped: bool
    where: bytes
    view: str
    name_epoch: int
    digest: DigestRequest
    def __init__(self, method: _Optional[_Union[Call.Method, str]] = ..., tablet: _Optional[int] = ..., request: _Optional[bytes] = ..., write: _Optional[_Union[WriteId, _Mapping]] = ..., timeout_ms: _Optional[int] = ..., repeat_key_inside_values: _Optional[bool] = ..., on_behalf_of: _Optional[bytes] = ..., is_grouped: _Optional[bool] = ..., where: _Optional[bytes] = ..., view: _Optional[str] = ..., name_epoch: _Optional[int] = ..., digest: _Optional[_Union[DigestRequest, _Mapping]] = ...) -> None: ...

class Error(_message.Message):
    __slots__ = ("code", "message", "settled")
    CODE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    SETTLED_FIELD_NUMBER: _ClassVar[int]
    code: int
    message: str
    settled: bool
    def __init__(self, code: _Optional[int] = ..., message: _Optional[str] = ..., settled: _Optional[bool] = ...) -> None: ...

class EntryFailure(_message.Message):
    __slots__ = ("index", "error")
    INDEX_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    index: int
    error: Error
    def __init__(self, index: _Optional[int] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class Page(_message.Message):
    __slots__ = ("chunks", "rows", "resume_after", "cells", "rows_seen", "cells_seen", "last_row", "following", "has_more", "digest")
    CHUNKS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    RESUME_AFTER_FIELD_NUMBER: _ClassVar[int]
    CELLS_FIELD_NUMBER: _ClassVar[int]
    ROWS_SEEN_FIELD_NUMBER: _ClassVar[int]
    CELLS_SEEN_FIELD_NUMBER: _ClassVar[int]
    LAST_ROW_FIELD_NUMBER: _ClassVar[int]
    FOLLOWING_FIELD_NUMBER: _ClassVar[int]
    HAS_MORE_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    chunks: _containers.RepeatedScalarFieldContainer[bytes]
    rows: int
    resume_after: bytes
    cells: int
    rows_seen: int
    cells_seen: int
    last_row: bytes
    following: int
    has_more: bool
    digest: Digest
    def __init__(self, chunks: _Optional[_Iterable[bytes]] = ..., rows: _Optional[int] = ..., resume_after: _Optional[bytes] = ..., cells: _Optional[int] = ..., rows_seen: _Optional[int] = ..., cells_seen: _Optional[int] = ..., last_row: _Optional[bytes] = ..., following: _Optional[int] = ..., has_more: _Optional[bool] = ..., digest: _Optional[_Union[Digest, _Mapping]] = ...) -> None: ...

class DigestRequest(_message.Message):
    __slots__ = ("at_us", "spacing")
    AT_US_FIELD_NUMBER: _ClassVar[int]
    SPACING_FIELD_NUMBER: _ClassVar[int]
    at_us: int
    spacing: int
    def __init__(self, at_us: _Optional[int] = ..., spacing: _Optional[int] = ...) -> None: ...

class Digest(_message.Message):
    __slots__ = ("parts", "now_us")
    class Part(_message.Message):
        __slots__ = ("last_row", "sum", "rows")
        LAST_ROW_FIELD_NUMBER: _ClassVar[int]
        SUM_FIELD_NUMBER: _ClassVar[int]
        ROWS_FIELD_NUMBER: _ClassVar[int]
        last_row: bytes
        sum: bytes
        rows: int
        def __init__(self, last_row: _Optional[bytes] = ..., sum: _Optional[bytes] = ..., rows: _Optional[int] = ...) -> None: ...
    PARTS_FIELD_NUMBER: _ClassVar[int]
    NOW_US_FIELD_NUMBER: _ClassVar[int]
    parts: _containers.RepeatedCompositeFieldContainer[Digest.Part]
    now_us: int
    def __init__(self, parts: _Optional[_Iterable[_Union[Digest.Part, _Mapping]]] = ..., now_us: _Optional[int] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("tablet", "error", "response", "page", "failures")
    TABLET_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    PAGE_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    tablet: int
    error: Error
    response: bytes
    page: Page
    failures: _containers.RepeatedCompositeFieldContainer[EntryFailure]
    def __init__(self, tablet: _Optional[int] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., response: _Optional[bytes] = ..., page: _Optional[_Union[Page, _Mapping]] = ..., failures: _Optional[_Iterable[_Union[EntryFailure, _Mapping]]] = ...) -> None: ...

class Calls(_message.Message):
    __slots__ = ("calls",)
    CALLS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[Call]
    def __init__(self, calls: _Optional[_Iterable[_Union[Call, _Mapping]]] = ...) -> None: ...

class Replies(_message.Message):
    __slots__ = ("replies",)
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    replies: _containers.RepeatedCompositeFieldContainer[Reply]
    def __init__(self, replies: _Optional[_Iterable[_Union[Reply, _Mapping]]] = ...) -> None: ...

class KeyRange(_message.Message):
    __slots__ = ("start", "end")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    start: bytes
    end: bytes
    def __init__(self, start: _Optional[bytes] = ..., end: _Optional[bytes] = ...) -> None: ...

class SampleRequest(_message.Message):
    __slots__ = ("range", "pieces")
    RANGE_FIELD_NUMBER: _ClassVar[int]
    PIECES_FIELD_NUMBER: _ClassVar[int]
    range: KeyRange
    pieces: int
    def __init__(self, range: _Optional[_Union[KeyRange, _Mapping]] = ..., pieces: _Optional[int] = ...) -> None: ...

class Samples(_message.Message):
    __slots__ = ("keys", "bytes")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    bytes: int
    def __init__(self, keys: _Optional[_Iterable[bytes]] = ..., bytes: _Optional[int] = ...) -> None: ...

class PreparedQuery(_message.Message):
    __slots__ = ("request", "sources_digest", "columns_digest")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    SOURCES_DIGEST_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_DIGEST_FIELD_NUMBER: _ClassVar[int]
    request: bytes
    sources_digest: bytes
    columns_digest: bytes
    def __init__(self, request: _Optional[bytes] = ..., sources_digest: _Optional[bytes] = ..., columns_digest: _Optional[bytes] = ...) -> None: ...

class QueryPosition(_message.Message):
    __slots__ = ("after", "rows", "now_us", "is_finished")
    AFTER_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    NOW_US_FIELD_NUMBER: _ClassVar[int]
    IS_FINISHED_FIELD_NUMBER: _ClassVar[int]
    after: bytes
    rows: int
    now_us: int
    is_finished: bool
    def __init__(self, after: _Optional[bytes] = ..., rows: _Optional[int] = ..., now_us: _Optional[int] = ..., is_finished: _Optional[bool] = ...) -> None: ...

class View(_message.Message):
    __slots__ = ("name", "query")
    NAME_FIELD_NUMBER: _ClassVar[int]
    QUERY_FIELD_NUMBER: _ClassVar[int]
    name: str
    query: str
    def __init__(self, name: _Optional[str] = ..., query: _Optional[str] = ...) -> None: ...

class Views(_message.Message):
    __slots__ = ("views",)
    VIEWS_FIELD_NUMBER: _ClassVar[int]
    views: _containers.RepeatedCompositeFieldContainer[View]
    def __init__(self, views: _Optional[_Iterable[_Union[View, _Mapping]]] = ...) -> None: ...

class ViewRequest(_message.Message):
    __slots__ = ("view", "replace", "resent")
    VIEW_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    RESENT_FIELD_NUMBER: _ClassVar[int]
    view: View
    replace: bool
    resent: bool
    def __init__(self, view: _Optional[_Union[View, _Mapping]] = ..., replace: _Optional[bool] = ..., resent: _Optional[bool] = ...) -> None: ...

class ChangePosition(_message.Message):
    __slots__ = ("commit_us", "row", "ordinal")
    COMMIT_US_FIELD_NUMBER: _ClassVar[int]
    ROW_FIELD_NUMBER: _ClassVar[int]
    ORDINAL_FIELD_NUMBER: _ClassVar[int]
    commit_us: int
    row: bytes
    ordinal: int
    def __init__(self, commit_us: _Optional[int] = ..., row: _Optional[bytes] = ..., ordinal: _Optional[int] = ...) -> None: ...

class ChangesRequest(_message.Message):
    __slots__ = ("rows", "position", "until_us", "by_family")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    UNTIL_US_FIELD_NUMBER: _ClassVar[int]
    BY_FAMILY_FIELD_NUMBER: _ClassVar[int]
    rows: KeyRange
    position: ChangePosition
    until_us: int
    by_family: bool
    def __init__(self, rows: _Optional[_Union[KeyRange, _Mapping]] = ..., position: _Optional[_Union[ChangePosition, _Mapping]] = ..., until_us: _Optional[int] = ..., by_family: _Optional[bool] = ...) -> None: ...

class Change(_message.Message):
    __slots__ = ("row", "commit_us", "ordinal", "is_collected", "mutations")
    ROW_FIELD_NUMBER: _ClassVar[int]
    COMMIT_US_FIELD_NUMBER: _ClassVar[int]
    ORDINAL_FIELD_NUMBER: _ClassVar[int]
    IS_COLLECTED_FIELD_NUMBER: _ClassVar[int]
    MUTATIONS_FIELD_NUMBER: _ClassVar[int]
    row: bytes
    commit_us: int
    ordinal: int
    is_collected: bool
    mutations: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, row: _Optional[bytes] = ..., commit_us: _Optional[int] = ..., ordinal: _Optional[int] = ..., is_collected: _Optional[bool] = ..., mutations: _Optional[_Iterable[bytes]] = ...) -> None: ...

class ChangePage(_message.Message):
    __slots__ = ("changes", "rows", "next", "has_more", "is_finished", "watermark_us")
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    NEXT_FIELD_NUMBER: _ClassVar[int]
    HAS_MORE_FIELD_NUMBER: _ClassVar[int]
    IS_FINISHED_FIELD_NUMBER: _ClassVar[int]
    WATERMARK_US_FIELD_NUMBER: _ClassVar[int]
    changes: _containers.RepeatedCompositeFieldContainer[Change]
    rows: KeyRange
    next: ChangePosition
    has_more: bool
    is_finished: bool
    watermark_us: int
    def __init__(self, changes: _Optional[_Iterable[_Union[Change, _Mapping]]] = ..., rows: _Optional[_Union[KeyRange, _Mapping]] = ..., next: _Optional[_Union[ChangePosition, _Mapping]] = ..., has_more: _Optional[bool] = ..., is_finished: _Optional[bool] = ..., watermark_us: _Optional[int] = ...) -> None: ...

class ChangeCursor(_message.Message):
    __slots__ = ("table_id", "history_since_us", "parts", "end")
    class Part(_message.Message):
        __slots__ = ("start", "position")
        START_FIELD_NUMBER: _ClassVar[int]
        POSITION_FIELD_NUMBER: _ClassVar[int]
        start: bytes
        position: ChangePosition
        def __init__(self, start: _Optional[bytes] = ..., position: _Optional[_Union[ChangePosition, _Mapping]] = ...) -> None: ...
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    HISTORY_SINCE_US_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    table_id: int
    history_since_us: int
    parts: _containers.RepeatedCompositeFieldContainer[ChangeCursor.Part]
    end: bytes
    def __init__(self, table_id: _Optional[int] = ..., history_since_us: _Optional[int] = ..., parts: _Optional[_Iterable[_Union[ChangeCursor.Part, _Mapping]]] = ..., end: _Optional[bytes] = ...) -> None: ...

class FollowRequest(_message.Message):
    __slots__ = ("table", "cursor", "until_us")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    CURSOR_FIELD_NUMBER: _ClassVar[int]
    UNTIL_US_FIELD_NUMBER: _ClassVar[int]
    table: str
    cursor: ChangeCursor
    until_us: int
    def __init__(self, table: _Optional[str] = ..., cursor: _Optional[_Union[ChangeCursor, _Mapping]] = ..., until_us: _Optional[int] = ...) -> None: ...

class FollowNews(_message.Message):
    __slots__ = ("start", "gave_up")
    START_FIELD_NUMBER: _ClassVar[int]
    GAVE_UP_FIELD_NUMBER: _ClassVar[int]
    start: ChangeCursor
    gave_up: Error
    def __init__(self, start: _Optional[_Union[ChangeCursor, _Mapping]] = ..., gave_up: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class CommitTimesRequest(_message.Message):
    __slots__ = ("table_id", "digest")
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    table_id: int
    digest: int
    def __init__(self, table_id: _Optional[int] = ..., digest: _Optional[int] = ...) -> None: ...

class CommitTimes(_message.Message):
    __slots__ = ("tablets", "commit_us", "digest")
    TABLETS_FIELD_NUMBER: _ClassVar[int]
    COMMIT_US_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    tablets: _containers.RepeatedScalarFieldContainer[int]
    commit_us: _containers.RepeatedScalarFieldContainer[int]
    digest: int
    def __init__(self, tablets: _Optional[_Iterable[int]] = ..., commit_us: _Optional[_Iterable[int]] = ..., digest: _Optional[int] = ...) -> None: ...

class Received(_message.Message):
    __slots__ = ("start", "through_us", "complete_us", "copying_us", "parts")
    START_FIELD_NUMBER: _ClassVar[int]
    THROUGH_US_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_US_FIELD_NUMBER: _ClassVar[int]
    COPYING_US_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    start: bytes
    through_us: int
    complete_us: int
    copying_us: int
    parts: int
    def __init__(self, start: _Optional[bytes] = ..., through_us: _Optional[int] = ..., complete_us: _Optional[int] = ..., copying_us: _Optional[int] = ..., parts: _Optional[int] = ...) -> None: ...

class Shipment(_message.Message):
    __slots__ = ("link", "rows", "after_us", "through_us", "complete_us", "entry_rows", "entry_commits_us", "entries", "is_copy", "part", "has_more_parts", "schema_version", "has_labels", "timestamp_us", "stamp_us")
    LINK_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    AFTER_US_FIELD_NUMBER: _ClassVar[int]
    THROUGH_US_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_US_FIELD_NUMBER: _ClassVar[int]
    ENTRY_ROWS_FIELD_NUMBER: _ClassVar[int]
    ENTRY_COMMITS_US_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    IS_COPY_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    HAS_MORE_PARTS_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_VERSION_FIELD_NUMBER: _ClassVar[int]
    HAS_LABELS_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_US_FIELD_NUMBER: _ClassVar[int]
    STAMP_US_FIELD_NUMBER: _ClassVar[int]
    link: int
    rows: KeyRange
    after_us: int
    through_us: int
    complete_us: int
    entry_rows: _containers.RepeatedScalarFieldContainer[bytes]
    entry_commits_us: _containers.RepeatedScalarFieldContainer[int]
    entries: _containers.RepeatedScalarFieldContainer[bytes]
    is_copy: bool
    part: int
    has_more_parts: bool
    schema_version: int
    has_labels: bool
    timestamp_us: int
    stamp_us: int
    def __init__(self, link: _Optional[int] = ..., rows: _Optional[_Union[KeyRange, _Mapping]] = ..., after_us: _Optional[int] = ..., through_us: _Optional[int] = ..., complete_us: _Optional[int] = ..., entry_rows: _Optional[_Iterable[bytes]] = ..., entry_commits_us: _Optional[_Iterable[int]] = ..., entries: _Optional[_Iterable[bytes]] = ..., is_copy: _Optional[bool] = ..., part: _Optional[int] = ..., has_more_parts: _Optional[bool] = ..., schema_version: _Optional[int] = ..., has_labels: _Optional[bool] = ..., timestamp_us: _Optional[int] = ..., stamp_us: _Optional[int] = ...) -> None: ...

class ShipmentHead(_message.Message):
    __slots__ = ("link",)
    LINK_FIELD_NUMBER: _ClassVar[int]
    link: int
    def __init__(self, link: _Optional[int] = ...) -> None: ...

class Receipt(_message.Message):
    __slots__ = ("received", "delivered_us", "needs_schema", "broken")
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    DELIVERED_US_FIELD_NUMBER: _ClassVar[int]
    NEEDS_SCHEMA_FIELD_NUMBER: _ClassVar[int]
    BROKEN_FIELD_NUMBER: _ClassVar[int]
    received: _containers.RepeatedCompositeFieldContainer[Received]
    delivered_us: int
    needs_schema: bool
    broken: str
    def __init__(self, received: _Optional[_Iterable[_Union[Received, _Mapping]]] = ..., delivered_us: _Optional[int] = ..., needs_schema: _Optional[bool] = ..., broken: _Optional[str] = ...) -> None: ...

class FollowSchemaRequest(_message.Message):
    __slots__ = ("table", "link", "schema")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_FIELD_NUMBER: _ClassVar[int]
    table: str
    link: int
    schema: Table
    def __init__(self, table: _Optional[str] = ..., link: _Optional[int] = ..., schema: _Optional[_Union[Table, _Mapping]] = ...) -> None: ...

class LinkReport(_message.Message):
    __slots__ = ("link", "lag_seconds", "is_sending_copy", "delivered_us", "error", "broken", "complete_us", "awaits_copy")
    LINK_FIELD_NUMBER: _ClassVar[int]
    LAG_SECONDS_FIELD_NUMBER: _ClassVar[int]
    IS_SENDING_COPY_FIELD_NUMBER: _ClassVar[int]
    DELIVERED_US_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    BROKEN_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_US_FIELD_NUMBER: _ClassVar[int]
    AWAITS_COPY_FIELD_NUMBER: _ClassVar[int]
    link: int
    lag_seconds: float
    is_sending_copy: bool
    delivered_us: int
    error: str
    broken: str
    complete_us: int
    awaits_copy: bool
    def __init__(self, link: _Optional[int] = ..., lag_seconds: _Optional[float] = ..., is_sending_copy: _Optional[bool] = ..., delivered_us: _Optional[int] = ..., error: _Optional[str] = ..., broken: _Optional[str] = ..., complete_us: _Optional[int] = ..., awaits_copy: _Optional[bool] = ...) -> None: ...

class TabletProgress(_message.Message):
    __slots__ = ("rows", "last_commit_us", "links")
    ROWS_FIELD_NUMBER: _ClassVar[int]
    LAST_COMMIT_US_FIELD_NUMBER: _ClassVar[int]
    LINKS_FIELD_NUMBER: _ClassVar[int]
    rows: KeyRange
    last_commit_us: int
    links: _containers.RepeatedCompositeFieldContainer[LinkReport]
    def __init__(self, rows: _Optional[_Union[KeyRange, _Mapping]] = ..., last_commit_us: _Optional[int] = ..., links: _Optional[_Iterable[_Union[LinkReport, _Mapping]]] = ...) -> None: ...

class LinkSecret(_message.Message):
    __slots__ = ("link", "token", "ca")
    LINK_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    CA_FIELD_NUMBER: _ClassVar[int]
    link: int
    token: str
    ca: bytes
    def __init__(self, link: _Optional[int] = ..., token: _Optional[str] = ..., ca: _Optional[bytes] = ...) -> None: ...

class ReplicateRequest(_message.Message):
    __slots__ = ("table", "address", "token", "ca", "two_way", "backlog_us", "own_address", "link")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    CA_FIELD_NUMBER: _ClassVar[int]
    TWO_WAY_FIELD_NUMBER: _ClassVar[int]
    BACKLOG_US_FIELD_NUMBER: _ClassVar[int]
    OWN_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    table: str
    address: str
    token: str
    ca: bytes
    two_way: bool
    backlog_us: int
    own_address: str
    link: int
    def __init__(self, table: _Optional[str] = ..., address: _Optional[str] = ..., token: _Optional[str] = ..., ca: _Optional[bytes] = ..., two_way: _Optional[bool] = ..., backlog_us: _Optional[int] = ..., own_address: _Optional[str] = ..., link: _Optional[int] = ...) -> None: ...

class ReplicateResponse(_message.Message):
    __slots__ = ("link", "is_ready", "dropped_old_replica", "old_replica")
    LINK_FIELD_NUMBER: _ClassVar[int]
    IS_READY_FIELD_NUMBER: _ClassVar[int]
    DROPPED_OLD_REPLICA_FIELD_NUMBER: _ClassVar[int]
    OLD_REPLICA_FIELD_NUMBER: _ClassVar[int]
    link: int
    is_ready: bool
    dropped_old_replica: bool
    old_replica: str
    def __init__(self, link: _Optional[int] = ..., is_ready: _Optional[bool] = ..., dropped_old_replica: _Optional[bool] = ..., old_replica: _Optional[str] = ...) -> None: ...

class StopReplicatingRequest(_message.Message):
    __slots__ = ("table", "address", "resent")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    RESENT_FIELD_NUMBER: _ClassVar[int]
    table: str
    address: str
    resent: bool
    def __init__(self, table: _Optional[str] = ..., address: _Optional[str] = ..., resent: _Optional[bool] = ...) -> None: ...

class StopReplicatingResponse(_message.Message):
    __slots__ = ("untold",)
    UNTOLD_FIELD_NUMBER: _ClassVar[int]
    untold: str
    def __init__(self, untold: _Optional[str] = ...) -> None: ...

class ListLinksRequest(_message.Message):
    __slots__ = ("table", "prefix")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    table: str
    prefix: str
    def __init__(self, table: _Optional[str] = ..., prefix: _Optional[str] = ...) -> None: ...

class LinkInfo(_message.Message):
    __slots__ = ("table", "link", "address", "direction", "state", "lag_seconds", "error", "complete_us", "tablets", "copied_tablets", "is_source")
    class Direction(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        TO: _ClassVar[LinkInfo.Direction]
        FROM: _ClassVar[LinkInfo.Direction]
        BOTH: _ClassVar[LinkInfo.Direction]
    TO: LinkInfo.Direction
    FROM: LinkInfo.Direction
    BOTH: LinkInfo.Direction
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        COPYING: _ClassVar[LinkInfo.State]
        LIVE: _ClassVar[LinkInfo.State]
        NEEDS_COPY: _ClassVar[LinkInfo.State]
        PROMOTED: _ClassVar[LinkInfo.State]
    COPYING: LinkInfo.State
    LIVE: LinkInfo.State
    NEEDS_COPY: LinkInfo.State
    PROMOTED: LinkInfo.State
    TABLE_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    DIRECTION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    LAG_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_US_FIELD_NUMBER: _ClassVar[int]
    TABLETS_FIELD_NUMBER: _ClassVar[int]
    COPIED_TABLETS_FIELD_NUMBER: _ClassVar[int]
    IS_SOURCE_FIELD_NUMBER: _ClassVar[int]
    table: str
    link: int
    address: str
    direction: LinkInfo.Direction
    state: LinkInfo.State
    lag_seconds: float
    error: str
    complete_us: int
    tablets: int
    copied_tablets: int
    is_source: bool
    def __init__(self, table: _Optional[str] = ..., link: _Optional[int] = ..., address: _Optional[str] = ..., direction: _Optional[_Union[LinkInfo.Direction, str]] = ..., state: _Optional[_Union[LinkInfo.State, str]] = ..., lag_seconds: _Optional[float] = ..., error: _Optional[str] = ..., complete_us: _Optional[int] = ..., tablets: _Optional[int] = ..., copied_tablets: _Optional[int] = ..., is_source: _Optional[bool] = ...) -> None: ...

class LinkInfos(_message.Message):
    __slots__ = ("links",)
    LINKS_FIELD_NUMBER: _ClassVar[int]
    links: _containers.RepeatedCompositeFieldContainer[LinkInfo]
    def __init__(self, links: _Optional[_Iterable[_Union[LinkInfo, _Mapping]]] = ...) -> None: ...

class PromoteResponse(_message.Message):
    __slots__ = ("complete_us",)
    COMPLETE_US_FIELD_NUMBER: _ClassVar[int]
    complete_us: int
    def __init__(self, complete_us: _Optional[int] = ...) -> None: ...

class DescribeSiteRequest(_message.Message):
    __slots__ = ("table", "link")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    table: str
    link: int
    def __init__(self, table: _Optional[str] = ..., link: _Optional[int] = ...) -> None: ...

class Site(_message.Message):
    __slots__ = ("cluster", "servers", "table", "is_ready", "is_secured", "splits")
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    IS_READY_FIELD_NUMBER: _ClassVar[int]
    IS_SECURED_FIELD_NUMBER: _ClassVar[int]
    SPLITS_FIELD_NUMBER: _ClassVar[int]
    cluster: str
    servers: _containers.RepeatedScalarFieldContainer[str]
    table: Table
    is_ready: bool
    is_secured: bool
    splits: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, cluster: _Optional[str] = ..., servers: _Optional[_Iterable[str]] = ..., table: _Optional[_Union[Table, _Mapping]] = ..., is_ready: _Optional[bool] = ..., is_secured: _Optional[bool] = ..., splits: _Optional[_Iterable[bytes]] = ...) -> None: ...

class ProbeSiteRequest(_message.Message):
    __slots__ = ("servers", "ca", "cluster")
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    CA_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    servers: _containers.RepeatedScalarFieldContainer[str]
    ca: bytes
    cluster: str
    def __init__(self, servers: _Optional[_Iterable[str]] = ..., ca: _Optional[bytes] = ..., cluster: _Optional[str] = ...) -> None: ...

class CreateReplicaRequest(_message.Message):
    __slots__ = ("table", "splits", "link", "token_sha256", "secret", "replaces", "old_replica")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    SPLITS_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    TOKEN_SHA256_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    REPLACES_FIELD_NUMBER: _ClassVar[int]
    OLD_REPLICA_FIELD_NUMBER: _ClassVar[int]
    table: Table
    splits: _containers.RepeatedScalarFieldContainer[bytes]
    link: Link
    token_sha256: bytes
    secret: LinkSecret
    replaces: int
    old_replica: str
    def __init__(self, table: _Optional[_Union[Table, _Mapping]] = ..., splits: _Optional[_Iterable[bytes]] = ..., link: _Optional[_Union[Link, _Mapping]] = ..., token_sha256: _Optional[bytes] = ..., secret: _Optional[_Union[LinkSecret, _Mapping]] = ..., replaces: _Optional[int] = ..., old_replica: _Optional[str] = ...) -> None: ...

class AddLinkRequest(_message.Message):
    __slots__ = ("table", "link", "token_sha256", "secret", "backlog_us", "replaces", "only_check", "is_known")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    TOKEN_SHA256_FIELD_NUMBER: _ClassVar[int]
    SECRET_FIELD_NUMBER: _ClassVar[int]
    BACKLOG_US_FIELD_NUMBER: _ClassVar[int]
    REPLACES_FIELD_NUMBER: _ClassVar[int]
    ONLY_CHECK_FIELD_NUMBER: _ClassVar[int]
    IS_KNOWN_FIELD_NUMBER: _ClassVar[int]
    table: Table
    link: Link
    token_sha256: bytes
    secret: LinkSecret
    backlog_us: int
    replaces: _containers.RepeatedScalarFieldContainer[int]
    only_check: bool
    is_known: bool
    def __init__(self, table: _Optional[_Union[Table, _Mapping]] = ..., link: _Optional[_Union[Link, _Mapping]] = ..., token_sha256: _Optional[bytes] = ..., secret: _Optional[_Union[LinkSecret, _Mapping]] = ..., backlog_us: _Optional[int] = ..., replaces: _Optional[_Iterable[int]] = ..., only_check: _Optional[bool] = ..., is_known: _Optional[bool] = ...) -> None: ...

class LinkRequest(_message.Message):
    __slots__ = ("table", "link", "reason")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    table: str
    link: int
    reason: str
    def __init__(self, table: _Optional[str] = ..., link: _Optional[int] = ..., reason: _Optional[str] = ...) -> None: ...

class Marker(_message.Message):
    __slots__ = ("start", "end", "labels")
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    start: bytes
    end: bytes
    labels: LabelSet
    def __init__(self, start: _Optional[bytes] = ..., end: _Optional[bytes] = ..., labels: _Optional[_Union[LabelSet, _Mapping]] = ...) -> None: ...

class ReplicationState(_message.Message):
    __slots__ = ("received", "shipped_us", "stamp_us")
    class Rows(_message.Message):
        __slots__ = ("received",)
        RECEIVED_FIELD_NUMBER: _ClassVar[int]
        received: _containers.RepeatedCompositeFieldContainer[Received]
        def __init__(self, received: _Optional[_Iterable[_Union[Received, _Mapping]]] = ...) -> None: ...
    class ReceivedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: ReplicationState.Rows
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[ReplicationState.Rows, _Mapping]] = ...) -> None: ...
    class ShippedUsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    SHIPPED_US_FIELD_NUMBER: _ClassVar[int]
    STAMP_US_FIELD_NUMBER: _ClassVar[int]
    received: _containers.MessageMap[int, ReplicationState.Rows]
    shipped_us: _containers.ScalarMap[int, int]
    stamp_us: int
    def __init__(self, received: _Optional[_Mapping[int, ReplicationState.Rows]] = ..., shipped_us: _Optional[_Mapping[int, int]] = ..., stamp_us: _Optional[int] = ...) -> None: ...

class LoadRequest(_message.Message):
    __slots__ = ("table", "load", "files", "replace", "lease_seconds")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    table: str
    load: str
    files: _containers.RepeatedScalarFieldContainer[str]
    replace: bool
    lease_seconds: float
    def __init__(self, table: _Optional[str] = ..., load: _Optional[str] = ..., files: _Optional[_Iterable[str]] = ..., replace: _Optional[bool] = ..., lease_seconds: _Optional[float] = ...) -> None: ...

class Load(_message.Message):
    __slots__ = ("id", "lease_seconds")
    ID_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    id: str
    lease_seconds: float
    def __init__(self, id: _Optional[str] = ..., lease_seconds: _Optional[float] = ...) -> None: ...

class UploadRequest(_message.Message):
    __slots__ = ("table", "load", "data", "crc32c", "table_id")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    CRC32C_FIELD_NUMBER: _ClassVar[int]
    TABLE_ID_FIELD_NUMBER: _ClassVar[int]
    table: str
    load: str
    data: bytes
    crc32c: int
    table_id: int
    def __init__(self, table: _Optional[str] = ..., load: _Optional[str] = ..., data: _Optional[bytes] = ..., crc32c: _Optional[int] = ..., table_id: _Optional[int] = ...) -> None: ...

class LoadFileName(_message.Message):
    __slots__ = ("name",)
    NAME_FIELD_NUMBER: _ClassVar[int]
    name: str
    def __init__(self, name: _Optional[str] = ...) -> None: ...

class LoadCall(_message.Message):
    __slots__ = ("request", "owner", "nonce", "upload", "labels")
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    NONCE_FIELD_NUMBER: _ClassVar[int]
    UPLOAD_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    request: LoadRequest
    owner: str
    nonce: str
    upload: LoadUpload
    labels: LabelSet
    def __init__(self, request: _Optional[_Union[LoadRequest, _Mapping]] = ..., owner: _Optional[str] = ..., nonce: _Optional[str] = ..., upload: _Optional[_Union[LoadUpload, _Mapping]] = ..., labels: _Optional[_Union[LabelSet, _Mapping]] = ...) -> None: ...

class TableRequest(_message.Message):
    __slots__ = ("table",)
    TABLE_FIELD_NUMBER: _ClassVar[int]
    table: str
    def __init__(self, table: _Optional[str] = ...) -> None: ...

class ListRequest(_message.Message):
    __slots__ = ("prefix",)
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    prefix: str
    def __init__(self, prefix: _Optional[str] = ...) -> None: ...

class Tables(_message.Message):
    __slots__ = ("tables",)
    TABLES_FIELD_NUMBER: _ClassVar[int]
    tables: _containers.RepeatedCompositeFieldContainer[Table]
    def __init__(self, tables: _Optional[_Iterable[_Union[Table, _Mapping]]] = ...) -> None: ...

class CreateTableRequest(_message.Message):
    __slots__ = ("table", "splits", "request_id")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    SPLITS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    table: Table
    splits: _containers.RepeatedScalarFieldContainer[bytes]
    request_id: bytes
    def __init__(self, table: _Optional[_Union[Table, _Mapping]] = ..., splits: _Optional[_Iterable[bytes]] = ..., request_id: _Optional[bytes] = ...) -> None: ...

class FamilyChange(_message.Message):
    __slots__ = ("kind", "family", "keep_intersection")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CREATE: _ClassVar[FamilyChange.Kind]
        SET_GC_RULE: _ClassVar[FamilyChange.Kind]
        SET_VALUE_TYPE: _ClassVar[FamilyChange.Kind]
        DROP: _ClassVar[FamilyChange.Kind]
        SET_GROUP: _ClassVar[FamilyChange.Kind]
    CREATE: FamilyChange.Kind
    SET_GC_RULE: FamilyChange.Kind
    SET_VALUE_TYPE: FamilyChange.Kind
    DROP: FamilyChange.Kind
    SET_GROUP: FamilyChange.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    FAMILY_FIELD_NUMBER: _ClassVar[int]
    KEEP_INTERSECTION_FIELD_NUMBER: _ClassVar[int]
    kind: FamilyChange.Kind
    family: Family
    keep_intersection: bool
    def __init__(self, kind: _Optional[_Union[FamilyChange.Kind, str]] = ..., family: _Optional[_Union[Family, _Mapping]] = ..., keep_intersection: _Optional[bool] = ...) -> None: ...

class AlterTableRequest(_message.Message):
    __slots__ = ("table", "changes", "deletion_protection", "expires_us", "annotations", "request_id", "view_change", "history_us")
    class AnnotationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    TABLE_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    DELETION_PROTECTION_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_US_FIELD_NUMBER: _ClassVar[int]
    ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    VIEW_CHANGE_FIELD_NUMBER: _ClassVar[int]
    HISTORY_US_FIELD_NUMBER: _ClassVar[int]
    table: str
    changes: _containers.RepeatedCompositeFieldContainer[FamilyChange]
    deletion_protection: bool
    expires_us: int
    annotations: _containers.ScalarMap[str, bytes]
    request_id: bytes
    view_change: ViewChange
    history_us: int
    def __init__(self, table: _Optional[str] = ..., changes: _Optional[_Iterable[_Union[FamilyChange, _Mapping]]] = ..., deletion_protection: _Optional[bool] = ..., expires_us: _Optional[int] = ..., annotations: _Optional[_Mapping[str, bytes]] = ..., request_id: _Optional[bytes] = ..., view_change: _Optional[_Union[ViewChange, _Mapping]] = ..., history_us: _Optional[int] = ...) -> None: ...

class ViewChange(_message.Message):
    __slots__ = ("kind", "view")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CREATE: _ClassVar[ViewChange.Kind]
        REPLACE: _ClassVar[ViewChange.Kind]
        DELETE: _ClassVar[ViewChange.Kind]
    CREATE: ViewChange.Kind
    REPLACE: ViewChange.Kind
    DELETE: ViewChange.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    kind: ViewChange.Kind
    view: AuthorizedView
    def __init__(self, kind: _Optional[_Union[ViewChange.Kind, str]] = ..., view: _Optional[_Union[AuthorizedView, _Mapping]] = ...) -> None: ...

class DropTableRequest(_message.Message):
    __slots__ = ("table", "request_id", "purge", "only_dropped")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    PURGE_FIELD_NUMBER: _ClassVar[int]
    ONLY_DROPPED_FIELD_NUMBER: _ClassVar[int]
    table: str
    request_id: bytes
    purge: bool
    only_dropped: bool
    def __init__(self, table: _Optional[str] = ..., request_id: _Optional[bytes] = ..., purge: _Optional[bool] = ..., only_dropped: _Optional[bool] = ...) -> None: ...

class UndropTableRequest(_message.Message):
    __slots__ = ("table", "name", "request_id")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    table: str
    name: str
    request_id: bytes
    def __init__(self, table: _Optional[str] = ..., name: _Optional[str] = ..., request_id: _Optional[bytes] = ...) -> None: ...

class DroppedTableInfo(_message.Message):
    __slots__ = ("table", "dropped_us", "expires_us", "bytes")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    DROPPED_US_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_US_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    table: Table
    dropped_us: int
    expires_us: int
    bytes: int
    def __init__(self, table: _Optional[_Union[Table, _Mapping]] = ..., dropped_us: _Optional[int] = ..., expires_us: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...

class DroppedTableInfos(_message.Message):
    __slots__ = ("tables",)
    TABLES_FIELD_NUMBER: _ClassVar[int]
    tables: _containers.RepeatedCompositeFieldContainer[DroppedTableInfo]
    def __init__(self, tables: _Optional[_Iterable[_Union[DroppedTableInfo, _Mapping]]] = ...) -> None: ...

class RenameTableRequest(_message.Message):
    __slots__ = ("table", "name", "replace", "request_id")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    REPLACE_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    table: str
    name: str
    replace: bool
    request_id: bytes
    def __init__(self, table: _Optional[str] = ..., name: _Optional[str] = ..., replace: _Optional[bool] = ..., request_id: _Optional[bytes] = ...) -> None: ...

class CloneTableRequest(_message.Message):
    __slots__ = ("table", "name", "expires_us", "without_age_rules", "annotations", "request_id", "at_us")
    class AnnotationsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    TABLE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    EXPIRES_US_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_AGE_RULES_FIELD_NUMBER: _ClassVar[int]
    ANNOTATIONS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    AT_US_FIELD_NUMBER: _ClassVar[int]
    table: str
    name: str
    expires_us: int
    without_age_rules: bool
    annotations: _containers.ScalarMap[str, bytes]
    request_id: bytes
    at_us: int
    def __init__(self, table: _Optional[str] = ..., name: _Optional[str] = ..., expires_us: _Optional[int] = ..., without_age_rules: _Optional[bool] = ..., annotations: _Optional[_Mapping[str, bytes]] = ..., request_id: _Optional[bytes] = ..., at_us: _Optional[int] = ...) -> None: ...

class BackupRequest(_message.Message):
    __slots__ = ("table", "url", "keep", "request_id")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    table: str
    url: str
    keep: int
    request_id: bytes
    def __init__(self, table: _Optional[str] = ..., url: _Optional[str] = ..., keep: _Optional[int] = ..., request_id: _Optional[bytes] = ...) -> None: ...

class BackupResponse(_message.Message):
    __slots__ = ("files", "bytes", "copied_files", "copied_bytes", "made_us", "pruned_backups", "pruned_files")
    FILES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    COPIED_FILES_FIELD_NUMBER: _ClassVar[int]
    COPIED_BYTES_FIELD_NUMBER: _ClassVar[int]
    MADE_US_FIELD_NUMBER: _ClassVar[int]
    PRUNED_BACKUPS_FIELD_NUMBER: _ClassVar[int]
    PRUNED_FILES_FIELD_NUMBER: _ClassVar[int]
    files: int
    bytes: int
    copied_files: int
    copied_bytes: int
    made_us: int
    pruned_backups: int
    pruned_files: int
    def __init__(self, files: _Optional[int] = ..., bytes: _Optional[int] = ..., copied_files: _Optional[int] = ..., copied_bytes: _Optional[int] = ..., made_us: _Optional[int] = ..., pruned_backups: _Optional[int] = ..., pruned_files: _Optional[int] = ...) -> None: ...

class RestoreBackupRequest(_message.Message):
    __slots__ = ("url", "name", "without_age_rules", "request_id", "at_us")
    URL_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    WITHOUT_AGE_RULES_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    AT_US_FIELD_NUMBER: _ClassVar[int]
    url: str
    name: str
    without_age_rules: bool
    request_id: bytes
    at_us: int
    def __init__(self, url: _Optional[str] = ..., name: _Optional[str] = ..., without_age_rules: _Optional[bool] = ..., request_id: _Optional[bytes] = ..., at_us: _Optional[int] = ...) -> None: ...

class ListBackupsRequest(_message.Message):
    __slots__ = ("url",)
    URL_FIELD_NUMBER: _ClassVar[int]
    url: str
    def __init__(self, url: _Optional[str] = ...) -> None: ...

class BackupInfo(_message.Message):
    __slots__ = ("path", "problem", "made_us", "origin", "files", "bytes")
    PATH_FIELD_NUMBER: _ClassVar[int]
    PROBLEM_FIELD_NUMBER: _ClassVar[int]
    MADE_US_FIELD_NUMBER: _ClassVar[int]
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    path: str
    problem: str
    made_us: int
    origin: Origin
    files: int
    bytes: int
    def __init__(self, path: _Optional[str] = ..., problem: _Optional[str] = ..., made_us: _Optional[int] = ..., origin: _Optional[_Union[Origin, _Mapping]] = ..., files: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...

class BackupInfos(_message.Message):
    __slots__ = ("backups",)
    BACKUPS_FIELD_NUMBER: _ClassVar[int]
    backups: _containers.RepeatedCompositeFieldContainer[BackupInfo]
    def __init__(self, backups: _Optional[_Iterable[_Union[BackupInfo, _Mapping]]] = ...) -> None: ...

class TabletRequest(_message.Message):
    __slots__ = ("table", "key", "address", "resent")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    RESENT_FIELD_NUMBER: _ClassVar[int]
    table: str
    key: bytes
    address: str
    resent: bool
    def __init__(self, table: _Optional[str] = ..., key: _Optional[bytes] = ..., address: _Optional[str] = ..., resent: _Optional[bool] = ...) -> None: ...

class DrainRequest(_message.Message):
    __slots__ = ("address", "drained")
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    DRAINED_FIELD_NUMBER: _ClassVar[int]
    address: str
    drained: bool
    def __init__(self, address: _Optional[str] = ..., drained: _Optional[bool] = ...) -> None: ...

class BalanceResponse(_message.Message):
    __slots__ = ("moves",)
    MOVES_FIELD_NUMBER: _ClassVar[int]
    moves: int
    def __init__(self, moves: _Optional[int] = ...) -> None: ...

class VerifyResponse(_message.Message):
    __slots__ = ("problems", "tables", "tablets", "files", "bytes")
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    TABLETS_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    problems: _containers.RepeatedScalarFieldContainer[str]
    tables: int
    tablets: int
    files: int
    bytes: int
    def __init__(self, problems: _Optional[_Iterable[str]] = ..., tables: _Optional[int] = ..., tablets: _Optional[int] = ..., files: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...

class TabletInfo(_message.Message):
    __slots__ = ("location", "state", "error", "reads_per_second", "writes_per_second", "events", "pinned_until_us", "history_bytes")
    LOCATION_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    READS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    WRITES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    PINNED_UNTIL_US_FIELD_NUMBER: _ClassVar[int]
    HISTORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    location: Location
    state: str
    error: str
    reads_per_second: float
    writes_per_second: float
    events: _containers.RepeatedCompositeFieldContainer[Event]
    pinned_until_us: int
    history_bytes: int
    def __init__(self, location: _Optional[_Union[Location, _Mapping]] = ..., state: _Optional[str] = ..., error: _Optional[str] = ..., reads_per_second: _Optional[float] = ..., writes_per_second: _Optional[float] = ..., events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ..., pinned_until_us: _Optional[int] = ..., history_bytes: _Optional[int] = ...) -> None: ...

class TabletInfos(_message.Message):
    __slots__ = ("tablets",)
    TABLETS_FIELD_NUMBER: _ClassVar[int]
    tablets: _containers.RepeatedCompositeFieldContainer[TabletInfo]
    def __init__(self, tablets: _Optional[_Iterable[_Union[TabletInfo, _Mapping]]] = ...) -> None: ...

class BusyTabletsRequest(_message.Message):
    __slots__ = ("tables", "tablets")
    TABLES_FIELD_NUMBER: _ClassVar[int]
    TABLETS_FIELD_NUMBER: _ClassVar[int]
    tables: _containers.RepeatedScalarFieldContainer[str]
    tablets: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, tables: _Optional[_Iterable[str]] = ..., tablets: _Optional[_Iterable[int]] = ...) -> None: ...

class BusyTablets(_message.Message):
    __slots__ = ("tablets", "busiest_server_rows_per_second")
    class Entry(_message.Message):
        __slots__ = ("id", "table", "start", "end", "rows_per_second")
        ID_FIELD_NUMBER: _ClassVar[int]
        TABLE_FIELD_NUMBER: _ClassVar[int]
        START_FIELD_NUMBER: _ClassVar[int]
        END_FIELD_NUMBER: _ClassVar[int]
        ROWS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
        id: int
        table: str
        start: bytes
        end: bytes
        rows_per_second: float
        def __init__(self, id: _Optional[int] = ..., table: _Optional[str] = ..., start: _Optional[bytes] = ..., end: _Optional[bytes] = ..., rows_per_second: _Optional[float] = ...) -> None: ...
    TABLETS_FIELD_NUMBER: _ClassVar[int]
    BUSIEST_SERVER_ROWS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    tablets: _containers.RepeatedCompositeFieldContainer[BusyTablets.Entry]
    busiest_server_rows_per_second: float
    def __init__(self, tablets: _Optional[_Iterable[_Union[BusyTablets.Entry, _Mapping]]] = ..., busiest_server_rows_per_second: _Optional[float] = ...) -> None: ...

class ServerInfo(_message.Message):
    __slots__ = ("id", "address", "pid", "tablets", "bytes", "reads_per_second", "writes_per_second", "drained", "log_bytes")
    ID_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    TABLETS_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    READS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    WRITES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    DRAINED_FIELD_NUMBER: _ClassVar[int]
    LOG_BYTES_FIELD_NUMBER: _ClassVar[int]
    id: str
    address: str
    pid: int
    tablets: int
    bytes: int
    reads_per_second: float
    writes_per_second: float
    drained: bool
    log_bytes: int
    def __init__(self, id: _Optional[str] = ..., address: _Optional[str] = ..., pid: _Optional[int] = ..., tablets: _Optional[int] = ..., bytes: _Optional[int] = ..., reads_per_second: _Optional[float] = ..., writes_per_second: _Optional[float] = ..., drained: _Optional[bool] = ..., log_bytes: _Optional[int] = ...) -> None: ...

class ServerInfos(_message.Message):
    __slots__ = ("servers", "losses")
    SERVERS_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    servers: _containers.RepeatedCompositeFieldContainer[ServerInfo]
    losses: _containers.RepeatedCompositeFieldContainer[ServerLoss]
    def __init__(self, servers: _Optional[_Iterable[_Union[ServerInfo, _Mapping]]] = ..., losses: _Optional[_Iterable[_Union[ServerLoss, _Mapping]]] = ...) -> None: ...

class Tokens(_message.Message):
    __slots__ = ("tokens",)
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    tokens: _containers.RepeatedCompositeFieldContainer[Token]
    def __init__(self, tokens: _Optional[_Iterable[_Union[Token, _Mapping]]] = ...) -> None: ...

class RevokeTokenRequest(_message.Message):
    __slots__ = ("name", "resent")
    NAME_FIELD_NUMBER: _ClassVar[int]
    RESENT_FIELD_NUMBER: _ClassVar[int]
    name: str
    resent: bool
    def __init__(self, name: _Optional[str] = ..., resent: _Optional[bool] = ...) -> None: ...

class Grant(_message.Message):
    __slots__ = ("right", "table", "family", "view")
    class Right(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        READ: _ClassVar[Grant.Right]
        WRITE: _ClassVar[Grant.Right]
        ADMIN: _ClassVar[Grant.Right]
        REPLICATE: _ClassVar[Grant.Right]
    READ: Grant.Right
    WRITE: Grant.Right
    ADMIN: Grant.Right
    REPLICATE: Grant.Right
    RIGHT_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    FAMILY_FIELD_NUMBER: _ClassVar[int]
    VIEW_FIELD_NUMBER: _ClassVar[int]
    right: Grant.Right
    table: str
    family: str
    view: str
    def __init__(self, right: _Optional[_Union[Grant.Right, str]] = ..., table: _Optional[str] = ..., family: _Optional[str] = ..., view: _Optional[str] = ...) -> None: ...

class Token(_message.Message):
    __slots__ = ("name", "sha256", "grants", "created_us", "labels")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    GRANTS_FIELD_NUMBER: _ClassVar[int]
    CREATED_US_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    name: str
    sha256: bytes
    grants: _containers.RepeatedCompositeFieldContainer[Grant]
    created_us: int
    labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, name: _Optional[str] = ..., sha256: _Optional[bytes] = ..., grants: _Optional[_Iterable[_Union[Grant, _Mapping]]] = ..., created_us: _Optional[int] = ..., labels: _Optional[_Iterable[str]] = ...) -> None: ...

class Visibility(_message.Message):
    __slots__ = ("expression",)
    EXPRESSION_FIELD_NUMBER: _ClassVar[int]
    expression: bytes
    def __init__(self, expression: _Optional[bytes] = ...) -> None: ...

class LabelSet(_message.Message):
    __slots__ = ("labels",)
    LABELS_FIELD_NUMBER: _ClassVar[int]
    labels: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, labels: _Optional[_Iterable[str]] = ...) -> None: ...

class StoredFile(_message.Message):
    __slots__ = ("path", "size", "crc32c")
    PATH_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    CRC32C_FIELD_NUMBER: _ClassVar[int]
    path: str
    size: int
    crc32c: int
    def __init__(self, path: _Optional[str] = ..., size: _Optional[int] = ..., crc32c: _Optional[int] = ...) -> None: ...

class Checkpoint(_message.Message):
    __slots__ = ("number", "sequence", "state", "tables", "bytes", "tail", "attached", "history")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    TAIL_FIELD_NUMBER: _ClassVar[int]
    ATTACHED_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    number: int
    sequence: int
    state: StoredFile
    tables: _containers.RepeatedCompositeFieldContainer[StoredFile]
    bytes: int
    tail: StoredFile
    attached: _containers.RepeatedScalarFieldContainer[str]
    history: HistoryMark
    def __init__(self, number: _Optional[int] = ..., sequence: _Optional[int] = ..., state: _Optional[_Union[StoredFile, _Mapping]] = ..., tables: _Optional[_Iterable[_Union[StoredFile, _Mapping]]] = ..., bytes: _Optional[int] = ..., tail: _Optional[_Union[StoredFile, _Mapping]] = ..., attached: _Optional[_Iterable[str]] = ..., history: _Optional[_Union[HistoryMark, _Mapping]] = ...) -> None: ...

class HistoryMark(_message.Message):
    __slots__ = ("since_us", "complete_us", "latest_us", "written_bytes", "bytes")
    SINCE_US_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_US_FIELD_NUMBER: _ClassVar[int]
    LATEST_US_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_BYTES_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    since_us: int
    complete_us: int
    latest_us: int
    written_bytes: int
    bytes: int
    def __init__(self, since_us: _Optional[int] = ..., complete_us: _Optional[int] = ..., latest_us: _Optional[int] = ..., written_bytes: _Optional[int] = ..., bytes: _Optional[int] = ...) -> None: ...

class Redo(_message.Message):
    __slots__ = ("checkpoint", "after_us", "through_us")
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    AFTER_US_FIELD_NUMBER: _ClassVar[int]
    THROUGH_US_FIELD_NUMBER: _ClassVar[int]
    checkpoint: Checkpoint
    after_us: int
    through_us: int
    def __init__(self, checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., after_us: _Optional[int] = ..., through_us: _Optional[int] = ...) -> None: ...

class LoadFile(_message.Message):
    __slots__ = ("file", "rows", "has_labels", "clears", "cleared_by")
    FILE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    HAS_LABELS_FIELD_NUMBER: _ClassVar[int]
    CLEARS_FIELD_NUMBER: _ClassVar[int]
    CLEARED_BY_FIELD_NUMBER: _ClassVar[int]
    file: StoredFile
    rows: KeyRange
    has_labels: bool
    clears: bool
    cleared_by: LabelSet
    def __init__(self, file: _Optional[_Union[StoredFile, _Mapping]] = ..., rows: _Optional[_Union[KeyRange, _Mapping]] = ..., has_labels: _Optional[bool] = ..., clears: _Optional[bool] = ..., cleared_by: _Optional[_Union[LabelSet, _Mapping]] = ...) -> None: ...

class LoadRecord(_message.Message):
    __slots__ = ("id", "table", "owner", "commit_digest", "lease_seconds")
    ID_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    COMMIT_DIGEST_FIELD_NUMBER: _ClassVar[int]
    LEASE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    id: str
    table: int
    owner: str
    commit_digest: bytes
    lease_seconds: float
    def __init__(self, id: _Optional[str] = ..., table: _Optional[int] = ..., owner: _Optional[str] = ..., commit_digest: _Optional[bytes] = ..., lease_seconds: _Optional[float] = ...) -> None: ...

class LoadUpload(_message.Message):
    __slots__ = ("load", "name", "file", "family_ids")
    LOAD_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    FILE_FIELD_NUMBER: _ClassVar[int]
    FAMILY_IDS_FIELD_NUMBER: _ClassVar[int]
    load: str
    name: str
    file: LoadFile
    family_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, load: _Optional[str] = ..., name: _Optional[str] = ..., file: _Optional[_Union[LoadFile, _Mapping]] = ..., family_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class Tail(_message.Message):
    __slots__ = ("records",)
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, records: _Optional[_Iterable[bytes]] = ...) -> None: ...

class LogPointer(_message.Message):
    __slots__ = ("server", "epoch", "segment", "last_segment", "known_segments", "known_sequence")
    SERVER_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    LAST_SEGMENT_FIELD_NUMBER: _ClassVar[int]
    KNOWN_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    KNOWN_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    server: str
    epoch: int
    segment: int
    last_segment: int
    known_segments: int
    known_sequence: int
    def __init__(self, server: _Optional[str] = ..., epoch: _Optional[int] = ..., segment: _Optional[int] = ..., last_segment: _Optional[int] = ..., known_segments: _Optional[int] = ..., known_sequence: _Optional[int] = ...) -> None: ...

class Plan(_message.Message):
    __slots__ = ("kind", "target", "split_key", "merge_partner", "reason", "schema_version", "cause")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        MOVE: _ClassVar[Plan.Kind]
        SPLIT: _ClassVar[Plan.Kind]
        MERGE: _ClassVar[Plan.Kind]
    MOVE: Plan.Kind
    SPLIT: Plan.Kind
    MERGE: Plan.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    SPLIT_KEY_FIELD_NUMBER: _ClassVar[int]
    MERGE_PARTNER_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_VERSION_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    kind: Plan.Kind
    target: str
    split_key: bytes
    merge_partner: int
    reason: str
    schema_version: int
    cause: Tablet.Cause
    def __init__(self, kind: _Optional[_Union[Plan.Kind, str]] = ..., target: _Optional[str] = ..., split_key: _Optional[bytes] = ..., merge_partner: _Optional[int] = ..., reason: _Optional[str] = ..., schema_version: _Optional[int] = ..., cause: _Optional[_Union[Tablet.Cause, str]] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("time_us", "kind", "detail")
    TIME_US_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    time_us: int
    kind: str
    detail: str
    def __init__(self, time_us: _Optional[int] = ..., kind: _Optional[str] = ..., detail: _Optional[str] = ...) -> None: ...

class MergeSource(_message.Message):
    __slots__ = ("start", "checkpoint")
    START_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    start: bytes
    checkpoint: Checkpoint
    def __init__(self, start: _Optional[bytes] = ..., checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ...) -> None: ...

class Tablet(_message.Message):
    __slots__ = ("id", "table", "start", "end", "epoch", "owner", "checkpoint", "log", "merge_source", "plan", "salvage", "pinned_until_us", "events", "start_cause", "load_files", "redo", "history_floor_us")
    class Cause(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        USER: _ClassVar[Tablet.Cause]
        SIZE: _ClassVar[Tablet.Cause]
        LOAD: _ClassVar[Tablet.Cause]
    USER: Tablet.Cause
    SIZE: Tablet.Cause
    LOAD: Tablet.Cause
    ID_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    LOG_FIELD_NUMBER: _ClassVar[int]
    MERGE_SOURCE_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    SALVAGE_FIELD_NUMBER: _ClassVar[int]
    PINNED_UNTIL_US_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    START_CAUSE_FIELD_NUMBER: _ClassVar[int]
    LOAD_FILES_FIELD_NUMBER: _ClassVar[int]
    REDO_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FLOOR_US_FIELD_NUMBER: _ClassVar[int]
    id: int
    table: int
    start: bytes
    end: bytes
    epoch: int
    owner: str
    checkpoint: Checkpoint
    log: LogPointer
    merge_source: MergeSource
    plan: Plan
    salvage: bool
    pinned_until_us: int
    events: _containers.RepeatedCompositeFieldContainer[Event]
    start_cause: Tablet.Cause
    load_files: _containers.RepeatedCompositeFieldContainer[LoadFile]
    redo: Redo
    history_floor_us: int
    def __init__(self, id: _Optional[int] = ..., table: _Optional[int] = ..., start: _Optional[bytes] = ..., end: _Optional[bytes] = ..., epoch: _Optional[int] = ..., owner: _Optional[str] = ..., checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., log: _Optional[_Union[LogPointer, _Mapping]] = ..., merge_source: _Optional[_Union[MergeSource, _Mapping]] = ..., plan: _Optional[_Union[Plan, _Mapping]] = ..., salvage: _Optional[bool] = ..., pinned_until_us: _Optional[int] = ..., events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ..., start_cause: _Optional[_Union[Tablet.Cause, str]] = ..., load_files: _Optional[_Iterable[_Union[LoadFile, _Mapping]]] = ..., redo: _Optional[_Union[Redo, _Mapping]] = ..., history_floor_us: _Optional[int] = ...) -> None: ...

class DroppedTable(_message.Message):
    __slots__ = ("table", "dropped_us")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    DROPPED_US_FIELD_NUMBER: _ClassVar[int]
    table: Table
    dropped_us: int
    def __init__(self, table: _Optional[_Union[Table, _Mapping]] = ..., dropped_us: _Optional[int] = ...) -> None: ...

class DroppedTablet(_message.Message):
    __slots__ = ("tablet",)
    TABLET_FIELD_NUMBER: _ClassVar[int]
    tablet: Tablet
    def __init__(self, tablet: _Optional[_Union[Tablet, _Mapping]] = ...) -> None: ...

class Base(_message.Message):
    __slots__ = ("table", "tablet", "start", "end", "checkpoint")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    TABLET_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    table: int
    tablet: int
    start: bytes
    end: bytes
    checkpoint: Checkpoint
    def __init__(self, table: _Optional[int] = ..., tablet: _Optional[int] = ..., start: _Optional[bytes] = ..., end: _Optional[bytes] = ..., checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ...) -> None: ...

class PastSchema(_message.Message):
    __slots__ = ("table", "until_us")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_US_FIELD_NUMBER: _ClassVar[int]
    table: Table
    until_us: int
    def __init__(self, table: _Optional[_Union[Table, _Mapping]] = ..., until_us: _Optional[int] = ...) -> None: ...

class Server(_message.Message):
    __slots__ = ("id", "address", "fenced", "log_segments")
    ID_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    FENCED_FIELD_NUMBER: _ClassVar[int]
    LOG_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    address: str
    fenced: bool
    log_segments: int
    def __init__(self, id: _Optional[str] = ..., address: _Optional[str] = ..., fenced: _Optional[bool] = ..., log_segments: _Optional[int] = ...) -> None: ...

class ClusterRecord(_message.Message):
    __slots__ = ("next_id", "drained", "drop_request_ids", "lasted_us", "unissued", "losses", "request_ids")
    NEXT_ID_FIELD_NUMBER: _ClassVar[int]
    DRAINED_FIELD_NUMBER: _ClassVar[int]
    DROP_REQUEST_IDS_FIELD_NUMBER: _ClassVar[int]
    LASTED_US_FIELD_NUMBER: _ClassVar[int]
    UNISSUED_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    REQUEST_IDS_FIELD_NUMBER: _ClassVar[int]
    next_id: int
    drained: _containers.RepeatedScalarFieldContainer[str]
    drop_request_ids: _containers.RepeatedScalarFieldContainer[bytes]
    lasted_us: int
    unissued: _containers.RepeatedScalarFieldContainer[str]
    losses: _containers.RepeatedCompositeFieldContainer[ServerLoss]
    request_ids: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, next_id: _Optional[int] = ..., drained: _Optional[_Iterable[str]] = ..., drop_request_ids: _Optional[_Iterable[bytes]] = ..., lasted_us: _Optional[int] = ..., unissued: _Optional[_Iterable[str]] = ..., losses: _Optional[_Iterable[_Union[ServerLoss, _Mapping]]] = ..., request_ids: _Optional[_Iterable[bytes]] = ...) -> None: ...

class ServerLoss(_message.Message):
    __slots__ = ("time_us", "address", "reason", "tablets")
    TIME_US_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    TABLETS_FIELD_NUMBER: _ClassVar[int]
    time_us: int
    address: str
    reason: str
    tablets: int
    def __init__(self, time_us: _Optional[int] = ..., address: _Optional[str] = ..., reason: _Optional[str] = ..., tablets: _Optional[int] = ...) -> None: ...

class Resource(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: bytes
    def __init__(self, name: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...

class Resources(_message.Message):
    __slots__ = ("resources",)
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    resources: _containers.RepeatedCompositeFieldContainer[Resource]
    def __init__(self, resources: _Optional[_Iterable[_Union[Resource, _Mapping]]] = ...) -> None: ...

class ChangeResourcesRequest(_message.Message):
    __slots__ = ("create", "put", "delete", "expect")
    CREATE_FIELD_NUMBER: _ClassVar[int]
    PUT_FIELD_NUMBER: _ClassVar[int]
    DELETE_FIELD_NUMBER: _ClassVar[int]
    EXPECT_FIELD_NUMBER: _ClassVar[int]
    create: _containers.RepeatedCompositeFieldContainer[Resource]
    put: _containers.RepeatedCompositeFieldContainer[Resource]
    delete: _containers.RepeatedScalarFieldContainer[str]
    expect: _containers.RepeatedCompositeFieldContainer[Resource]
    def __init__(self, create: _Optional[_Iterable[_Union[Resource, _Mapping]]] = ..., put: _Optional[_Iterable[_Union[Resource, _Mapping]]] = ..., delete: _Optional[_Iterable[str]] = ..., expect: _Optional[_Iterable[_Union[Resource, _Mapping]]] = ...) -> None: ...

class ClusterIdentity(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class RootRecord(_message.Message):
    __slots__ = ("cluster", "address", "metadata")
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    METADATA_FIELD_NUMBER: _ClassVar[int]
    cluster: str
    address: str
    metadata: Tablet
    def __init__(self, cluster: _Optional[str] = ..., address: _Optional[str] = ..., metadata: _Optional[_Union[Tablet, _Mapping]] = ...) -> None: ...

class BackupRecord(_message.Message):
    __slots__ = ("table", "tablets", "request_id")
    TABLE_FIELD_NUMBER: _ClassVar[int]
    TABLETS_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    table: Table
    tablets: _containers.RepeatedCompositeFieldContainer[Tablet]
    request_id: bytes
    def __init__(self, table: _Optional[_Union[Table, _Mapping]] = ..., tablets: _Optional[_Iterable[_Union[Tablet, _Mapping]]] = ..., request_id: _Optional[bytes] = ...) -> None: ...

class BackupNotice(_message.Message):
    __slots__ = ("paths",)
    PATHS_FIELD_NUMBER: _ClassVar[int]
    paths: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, paths: _Optional[_Iterable[str]] = ...) -> None: ...

class LevelFile(_message.Message):
    __slots__ = ("level", "number", "size", "smallest", "largest")
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    SMALLEST_FIELD_NUMBER: _ClassVar[int]
    LARGEST_FIELD_NUMBER: _ClassVar[int]
    level: int
    number: int
    size: int
    smallest: bytes
    largest: bytes
    def __init__(self, level: _Optional[int] = ..., number: _Optional[int] = ..., size: _Optional[int] = ..., smallest: _Optional[bytes] = ..., largest: _Optional[bytes] = ...) -> None: ...

class WriteOutcome(_message.Message):
    __slots__ = ("entries", "response", "error", "failures", "cells")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    FAILURES_FIELD_NUMBER: _ClassVar[int]
    CELLS_FIELD_NUMBER: _ClassVar[int]
    entries: bytes
    response: bytes
    error: Error
    failures: _containers.RepeatedCompositeFieldContainer[FailedEntries]
    cells: _containers.RepeatedCompositeFieldContainer[ResultCell]
    def __init__(self, entries: _Optional[bytes] = ..., response: _Optional[bytes] = ..., error: _Optional[_Union[Error, _Mapping]] = ..., failures: _Optional[_Iterable[_Union[FailedEntries, _Mapping]]] = ..., cells: _Optional[_Iterable[_Union[ResultCell, _Mapping]]] = ...) -> None: ...

class FailedEntries(_message.Message):
    __slots__ = ("entries", "error")
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    entries: bytes
    error: Error
    def __init__(self, entries: _Optional[bytes] = ..., error: _Optional[_Union[Error, _Mapping]] = ...) -> None: ...

class ResultCell(_message.Message):
    __slots__ = ("timestamp_us", "size", "value_or_digest")
    TIMESTAMP_US_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    VALUE_OR_DIGEST_FIELD_NUMBER: _ClassVar[int]
    timestamp_us: int
    size: int
    value_or_digest: bytes
    def __init__(self, timestamp_us: _Optional[int] = ..., size: _Optional[int] = ..., value_or_digest: _Optional[bytes] = ...) -> None: ...

class ClientWrites(_message.Message):
    __slots__ = ("client", "finished_below", "idle_seconds", "outcomes")
    class OutcomesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: WriteOutcome
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[WriteOutcome, _Mapping]] = ...) -> None: ...
    CLIENT_FIELD_NUMBER: _ClassVar[int]
    FINISHED_BELOW_FIELD_NUMBER: _ClassVar[int]
    IDLE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    OUTCOMES_FIELD_NUMBER: _ClassVar[int]
    client: bytes
    finished_below: int
    idle_seconds: int
    outcomes: _containers.MessageMap[int, WriteOutcome]
    def __init__(self, client: _Optional[bytes] = ..., finished_below: _Optional[int] = ..., idle_seconds: _Optional[int] = ..., outcomes: _Optional[_Mapping[int, WriteOutcome]] = ...) -> None: ...

class TabletState(_message.Message):
    __slots__ = ("files", "last_leveldb_sequence", "last_timestamp_us", "table", "clients", "layout", "has_labels", "attached", "history", "replication")
    class AttachedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    FILES_FIELD_NUMBER: _ClassVar[int]
    LAST_LEVELDB_SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    LAST_TIMESTAMP_US_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    CLIENTS_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    HAS_LABELS_FIELD_NUMBER: _ClassVar[int]
    ATTACHED_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    REPLICATION_FIELD_NUMBER: _ClassVar[int]
    files: _containers.RepeatedCompositeFieldContainer[LevelFile]
    last_leveldb_sequence: int
    last_timestamp_us: int
    table: Table
    clients: _containers.RepeatedCompositeFieldContainer[ClientWrites]
    layout: GroupLayout
    has_labels: bool
    attached: _containers.ScalarMap[str, bytes]
    history: HistoryState
    replication: ReplicationState
    def __init__(self, files: _Optional[_Iterable[_Union[LevelFile, _Mapping]]] = ..., last_leveldb_sequence: _Optional[int] = ..., last_timestamp_us: _Optional[int] = ..., table: _Optional[_Union[Table, _Mapping]] = ..., clients: _Optional[_Iterable[_Union[ClientWrites, _Mapping]]] = ..., layout: _Optional[_Union[GroupLayout, _Mapping]] = ..., has_labels: _Optional[bool] = ..., attached: _Optional[_Mapping[str, bytes]] = ..., history: _Optional[_Union[HistoryState, _Mapping]] = ..., replication: _Optional[_Union[ReplicationState, _Mapping]] = ...) -> None: ...

class HistoryState(_message.Message):
    __slots__ = ("since_us", "lost_through_us", "last_commit_us", "written_bytes", "dropped", "owes_sweep", "losses")
    class DroppedFamily(_message.Message):
        __slots__ = ("name", "commit_us", "swept_us")
        NAME_FIELD_NUMBER: _ClassVar[int]
        COMMIT_US_FIELD_NUMBER: _ClassVar[int]
        SWEPT_US_FIELD_NUMBER: _ClassVar[int]
        name: str
        commit_us: int
        swept_us: int
        def __init__(self, name: _Optional[str] = ..., commit_us: _Optional[int] = ..., swept_us: _Optional[int] = ...) -> None: ...
    class Loss(_message.Message):
        __slots__ = ("rows", "through_us")
        ROWS_FIELD_NUMBER: _ClassVar[int]
        THROUGH_US_FIELD_NUMBER: _ClassVar[int]
        rows: KeyRange
        through_us: int
        def __init__(self, rows: _Optional[_Union[KeyRange, _Mapping]] = ..., through_us: _Optional[int] = ...) -> None: ...
    class DroppedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: HistoryState.DroppedFamily
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[HistoryState.DroppedFamily, _Mapping]] = ...) -> None: ...
    SINCE_US_FIELD_NUMBER: _ClassVar[int]
    LOST_THROUGH_US_FIELD_NUMBER: _ClassVar[int]
    LAST_COMMIT_US_FIELD_NUMBER: _ClassVar[int]
    WRITTEN_BYTES_FIELD_NUMBER: _ClassVar[int]
    DROPPED_FIELD_NUMBER: _ClassVar[int]
    OWES_SWEEP_FIELD_NUMBER: _ClassVar[int]
    LOSSES_FIELD_NUMBER: _ClassVar[int]
    since_us: int
    lost_through_us: int
    last_commit_us: int
    written_bytes: int
    dropped: _containers.MessageMap[int, HistoryState.DroppedFamily]
    owes_sweep: bool
    losses: _containers.RepeatedCompositeFieldContainer[HistoryState.Loss]
    def __init__(self, since_us: _Optional[int] = ..., lost_through_us: _Optional[int] = ..., last_commit_us: _Optional[int] = ..., written_bytes: _Optional[int] = ..., dropped: _Optional[_Mapping[int, HistoryState.DroppedFamily]] = ..., owes_sweep: _Optional[bool] = ..., losses: _Optional[_Iterable[_Union[HistoryState.Loss, _Mapping]]] = ...) -> None: ...

class RowHistory(_message.Message):
    __slots__ = ("changes", "erased", "erased_families", "table", "rows")
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    ERASED_FIELD_NUMBER: _ClassVar[int]
    ERASED_FAMILIES_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    changes: _containers.RepeatedCompositeFieldContainer[Change]
    erased: _containers.RepeatedCompositeFieldContainer[KeyRange]
    erased_families: _containers.RepeatedScalarFieldContainer[int]
    table: Table
    rows: KeyRange
    def __init__(self, changes: _Optional[_Iterable[_Union[Change, _Mapping]]] = ..., erased: _Optional[_Iterable[_Union[KeyRange, _Mapping]]] = ..., erased_families: _Optional[_Iterable[int]] = ..., table: _Optional[_Union[Table, _Mapping]] = ..., rows: _Optional[_Union[KeyRange, _Mapping]] = ...) -> None: ...

class GroupLayout(_message.Message):
    __slots__ = ("families", "is_indexed")
    class Groups(_message.Message):
        __slots__ = ("names",)
        NAMES_FIELD_NUMBER: _ClassVar[int]
        names: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, names: _Optional[_Iterable[str]] = ...) -> None: ...
    class FamiliesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: GroupLayout.Groups
        def __init__(self, key: _Optional[int] = ..., value: _Optional[_Union[GroupLayout.Groups, _Mapping]] = ...) -> None: ...
    FAMILIES_FIELD_NUMBER: _ClassVar[int]
    IS_INDEXED_FIELD_NUMBER: _ClassVar[int]
    families: _containers.MessageMap[int, GroupLayout.Groups]
    is_indexed: bool
    def __init__(self, families: _Optional[_Mapping[int, GroupLayout.Groups]] = ..., is_indexed: _Optional[bool] = ...) -> None: ...

class LoadSlice(_message.Message):
    __slots__ = ("file", "start", "end", "timestamp_us", "resume_at")
    FILE_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    END_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMP_US_FIELD_NUMBER: _ClassVar[int]
    RESUME_AT_FIELD_NUMBER: _ClassVar[int]
    file: StoredFile
    start: int
    end: int
    timestamp_us: int
    resume_at: bytes
    def __init__(self, file: _Optional[_Union[StoredFile, _Mapping]] = ..., start: _Optional[int] = ..., end: _Optional[int] = ..., timestamp_us: _Optional[int] = ..., resume_at: _Optional[bytes] = ...) -> None: ...

class RecordHead(_message.Message):
    __slots__ = ("timestamp_us", "write", "outcome", "table", "erased", "erased_by", "has_labels", "load", "commit_us", "kind", "described", "ends_sweep", "site", "link", "received", "received_end", "stamp_us", "shipped_us")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CELLS: _ClassVar[RecordHead.Kind]
        COLLECTED: _ClassVar[RecordHead.Kind]
        DELETED_ROWS: _ClassVar[RecordHead.Kind]
        DROPPED_FAMILIES: _ClassVar[RecordHead.Kind]
        SCHEMA: _ClassVar[RecordHead.Kind]
    CELLS: RecordHead.Kind
    COLLECTED: RecordHead.Kind
    DELETED_ROWS: RecordHead.Kind
    DROPPED_FAMILIES: RecordHead.Kind
    SCHEMA: RecordHead.Kind
    class Described(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: bytes
        value: RowHistory
        def __init__(self, key: _Optional[bytes] = ..., value: _Optional[_Union[RowHistory, _Mapping]] = ...) -> None: ...
    class ShippedUsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: int
        def __init__(self, key: _Optional[int] = ..., value: _Optional[int] = ...) -> None: ...
    TIMESTAMP_US_FIELD_NUMBER: _ClassVar[int]
    WRITE_FIELD_NUMBER: _ClassVar[int]
    OUTCOME_FIELD_NUMBER: _ClassVar[int]
    TABLE_FIELD_NUMBER: _ClassVar[int]
    ERASED_FIELD_NUMBER: _ClassVar[int]
    ERASED_BY_FIELD_NUMBER: _ClassVar[int]
    HAS_LABELS_FIELD_NUMBER: _ClassVar[int]
    LOAD_FIELD_NUMBER: _ClassVar[int]
    COMMIT_US_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    DESCRIBED_FIELD_NUMBER: _ClassVar[int]
    ENDS_SWEEP_FIELD_NUMBER: _ClassVar[int]
    SITE_FIELD_NUMBER: _ClassVar[int]
    LINK_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_FIELD_NUMBER: _ClassVar[int]
    RECEIVED_END_FIELD_NUMBER: _ClassVar[int]
    STAMP_US_FIELD_NUMBER: _ClassVar[int]
    SHIPPED_US_FIELD_NUMBER: _ClassVar[int]
    timestamp_us: int
    write: WriteId
    outcome: WriteOutcome
    table: Table
    erased: _containers.RepeatedCompositeFieldContainer[KeyRange]
    erased_by: LabelSet
    has_labels: bool
    load: LoadSlice
    commit_us: int
    kind: RecordHead.Kind
    described: _containers.RepeatedCompositeFieldContainer[RecordHead.Described]
    ends_sweep: bool
    site: int
    link: int
    received: Received
    received_end: bytes
    stamp_us: int
    shipped_us: _containers.ScalarMap[int, int]
    def __init__(self, timestamp_us: _Optional[int] = ..., write: _Optional[_Union[WriteId, _Mapping]] = ..., outcome: _Optional[_Union[WriteOutcome, _Mapping]] = ..., table: _Optional[_Union[Table, _Mapping]] = ..., erased: _Optional[_Iterable[_Union[KeyRange, _Mapping]]] = ..., erased_by: _Optional[_Union[LabelSet, _Mapping]] = ..., has_labels: _Optional[bool] = ..., load: _Optional[_Union[LoadSlice, _Mapping]] = ..., commit_us: _Optional[int] = ..., kind: _Optional[_Union[RecordHead.Kind, str]] = ..., described: _Optional[_Iterable[_Union[RecordHead.Described, _Mapping]]] = ..., ends_sweep: _Optional[bool] = ..., site: _Optional[int] = ..., link: _Optional[int] = ..., received: _Optional[_Union[Received, _Mapping]] = ..., received_end: _Optional[bytes] = ..., stamp_us: _Optional[int] = ..., shipped_us: _Optional[_Mapping[int, int]] = ...) -> None: ...

class ClockReading(_message.Message):
    __slots__ = ("now_us", "lasted_us", "has_lasted")
    NOW_US_FIELD_NUMBER: _ClassVar[int]
    LASTED_US_FIELD_NUMBER: _ClassVar[int]
    HAS_LASTED_FIELD_NUMBER: _ClassVar[int]
    now_us: int
    lasted_us: int
    has_lasted: bool
    def __init__(self, now_us: _Optional[int] = ..., lasted_us: _Optional[int] = ..., has_lasted: _Optional[bool] = ...) -> None: ...

class Assignment(_message.Message):
    __slots__ = ("cluster", "server", "master_address", "generation", "version", "whole", "tablets", "tables", "peers", "split_bytes", "tokens", "clock", "link_secrets")
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    SERVER_FIELD_NUMBER: _ClassVar[int]
    MASTER_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    WHOLE_FIELD_NUMBER: _ClassVar[int]
    TABLETS_FIELD_NUMBER: _ClassVar[int]
    TABLES_FIELD_NUMBER: _ClassVar[int]
    PEERS_FIELD_NUMBER: _ClassVar[int]
    SPLIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    LINK_SECRETS_FIELD_NUMBER: _ClassVar[int]
    cluster: str
    server: str
    master_address: str
    generation: int
    version: int
    whole: bool
    tablets: _containers.RepeatedCompositeFieldContainer[Tablet]
    tables: _containers.RepeatedCompositeFieldContainer[Table]
    peers: _containers.RepeatedScalarFieldContainer[str]
    split_bytes: int
    tokens: _containers.RepeatedCompositeFieldContainer[Token]
    clock: ClockReading
    link_secrets: _containers.RepeatedCompositeFieldContainer[LinkSecret]
    def __init__(self, cluster: _Optional[str] = ..., server: _Optional[str] = ..., master_address: _Optional[str] = ..., generation: _Optional[int] = ..., version: _Optional[int] = ..., whole: _Optional[bool] = ..., tablets: _Optional[_Iterable[_Union[Tablet, _Mapping]]] = ..., tables: _Optional[_Iterable[_Union[Table, _Mapping]]] = ..., peers: _Optional[_Iterable[str]] = ..., split_bytes: _Optional[int] = ..., tokens: _Optional[_Iterable[_Union[Token, _Mapping]]] = ..., clock: _Optional[_Union[ClockReading, _Mapping]] = ..., link_secrets: _Optional[_Iterable[_Union[LinkSecret, _Mapping]]] = ...) -> None: ...

class TabletReport(_message.Message):
    __slots__ = ("id", "epoch", "serving", "error", "schema_version", "bytes", "reads_per_second", "writes_per_second", "size_middle", "load_middle", "needs_reload", "sequence", "fails_here", "history_bytes", "history_written_bytes", "links")
    ID_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    SERVING_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_VERSION_FIELD_NUMBER: _ClassVar[int]
    BYTES_FIELD_NUMBER: _ClassVar[int]
    READS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    WRITES_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    SIZE_MIDDLE_FIELD_NUMBER: _ClassVar[int]
    LOAD_MIDDLE_FIELD_NUMBER: _ClassVar[int]
    NEEDS_RELOAD_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    FAILS_HERE_FIELD_NUMBER: _ClassVar[int]
    HISTORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    HISTORY_WRITTEN_BYTES_FIELD_NUMBER: _ClassVar[int]
    LINKS_FIELD_NUMBER: _ClassVar[int]
    id: int
    epoch: int
    serving: bool
    error: str
    schema_version: int
    bytes: int
    reads_per_second: float
    writes_per_second: float
    size_middle: bytes
    load_middle: bytes
    needs_reload: bool
    sequence: int
    fails_here: bool
    history_bytes: int
    history_written_bytes: int
    links: _containers.RepeatedCompositeFieldContainer[LinkReport]
    def __init__(self, id: _Optional[int] = ..., epoch: _Optional[int] = ..., serving: _Optional[bool] = ..., error: _Optional[str] = ..., schema_version: _Optional[int] = ..., bytes: _Optional[int] = ..., reads_per_second: _Optional[float] = ..., writes_per_second: _Optional[float] = ..., size_middle: _Optional[bytes] = ..., load_middle: _Optional[bytes] = ..., needs_reload: _Optional[bool] = ..., sequence: _Optional[int] = ..., fails_here: _Optional[bool] = ..., history_bytes: _Optional[int] = ..., history_written_bytes: _Optional[int] = ..., links: _Optional[_Iterable[_Union[LinkReport, _Mapping]]] = ...) -> None: ...

class Report(_message.Message):
    __slots__ = ("generation", "version", "tablets", "pid", "log_floor", "log_bytes", "leaving", "another_server", "lease_age_seconds", "clock", "log_segments", "tablet_limit", "load_failure_age_seconds", "space_wanted_bytes", "write_refusal")
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TABLETS_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    LOG_FLOOR_FIELD_NUMBER: _ClassVar[int]
    LOG_BYTES_FIELD_NUMBER: _ClassVar[int]
    LEAVING_FIELD_NUMBER: _ClassVar[int]
    ANOTHER_SERVER_FIELD_NUMBER: _ClassVar[int]
    LEASE_AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    CLOCK_FIELD_NUMBER: _ClassVar[int]
    LOG_SEGMENTS_FIELD_NUMBER: _ClassVar[int]
    TABLET_LIMIT_FIELD_NUMBER: _ClassVar[int]
    LOAD_FAILURE_AGE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    SPACE_WANTED_BYTES_FIELD_NUMBER: _ClassVar[int]
    WRITE_REFUSAL_FIELD_NUMBER: _ClassVar[int]
    generation: int
    version: int
    tablets: _containers.RepeatedCompositeFieldContainer[TabletReport]
    pid: int
    log_floor: int
    log_bytes: int
    leaving: bool
    another_server: bool
    lease_age_seconds: float
    clock: ClockReading
    log_segments: int
    tablet_limit: int
    load_failure_age_seconds: float
    space_wanted_bytes: int
    write_refusal: str
    def __init__(self, generation: _Optional[int] = ..., version: _Optional[int] = ..., tablets: _Optional[_Iterable[_Union[TabletReport, _Mapping]]] = ..., pid: _Optional[int] = ..., log_floor: _Optional[int] = ..., log_bytes: _Optional[int] = ..., leaving: _Optional[bool] = ..., another_server: _Optional[bool] = ..., lease_age_seconds: _Optional[float] = ..., clock: _Optional[_Union[ClockReading, _Mapping]] = ..., log_segments: _Optional[int] = ..., tablet_limit: _Optional[int] = ..., load_failure_age_seconds: _Optional[float] = ..., space_wanted_bytes: _Optional[int] = ..., write_refusal: _Optional[str] = ...) -> None: ...

class MaintainRequest(_message.Message):
    __slots__ = ("task", "tablet", "files", "url", "destinations", "schema_version", "through_us")
    class Task(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CHECKPOINT: _ClassVar[MaintainRequest.Task]
        COMPACT: _ClassVar[MaintainRequest.Task]
        PREFETCH: _ClassVar[MaintainRequest.Task]
        VERIFY: _ClassVar[MaintainRequest.Task]
        EXPORT: _ClassVar[MaintainRequest.Task]
        IMPORT: _ClassVar[MaintainRequest.Task]
        AWAIT_SERVING: _ClassVar[MaintainRequest.Task]
    CHECKPOINT: MaintainRequest.Task
    COMPACT: MaintainRequest.Task
    PREFETCH: MaintainRequest.Task
    VERIFY: MaintainRequest.Task
    EXPORT: MaintainRequest.Task
    IMPORT: MaintainRequest.Task
    AWAIT_SERVING: MaintainRequest.Task
    TASK_FIELD_NUMBER: _ClassVar[int]
    TABLET_FIELD_NUMBER: _ClassVar[int]
    FILES_FIELD_NUMBER: _ClassVar[int]
    URL_FIELD_NUMBER: _ClassVar[int]
    DESTINATIONS_FIELD_NUMBER: _ClassVar[int]
    SCHEMA_VERSION_FIELD_NUMBER: _ClassVar[int]
    THROUGH_US_FIELD_NUMBER: _ClassVar[int]
    task: MaintainRequest.Task
    tablet: int
    files: _containers.RepeatedCompositeFieldContainer[StoredFile]
    url: str
    destinations: _containers.RepeatedScalarFieldContainer[str]
    schema_version: int
    through_us: int
    def __init__(self, task: _Optional[_Union[MaintainRequest.Task, str]] = ..., tablet: _Optional[int] = ..., files: _Optional[_Iterable[_Union[StoredFile, _Mapping]]] = ..., url: _Optional[str] = ..., destinations: _Optional[_Iterable[str]] = ..., schema_version: _Optional[int] = ..., through_us: _Optional[int] = ...) -> None: ...

class MaintainResponse(_message.Message):
    __slots__ = ("problems", "copied_files", "copied_bytes")
    class ProblemsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    COPIED_FILES_FIELD_NUMBER: _ClassVar[int]
    COPIED_BYTES_FIELD_NUMBER: _ClassVar[int]
    problems: _containers.ScalarMap[str, str]
    copied_files: int
    copied_bytes: int
    def __init__(self, problems: _Optional[_Mapping[str, str]] = ..., copied_files: _Optional[int] = ..., copied_bytes: _Optional[int] = ...) -> None: ...

class TabletCommit(_message.Message):
    __slots__ = ("kind", "tablet", "epoch", "checkpoint", "segment", "reason", "sequence")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        CHECKPOINT: _ClassVar[TabletCommit.Kind]
        LOADED: _ClassVar[TabletCommit.Kind]
        RELEASED: _ClassVar[TabletCommit.Kind]
        ABANDONED: _ClassVar[TabletCommit.Kind]
    CHECKPOINT: TabletCommit.Kind
    LOADED: TabletCommit.Kind
    RELEASED: TabletCommit.Kind
    ABANDONED: TabletCommit.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    TABLET_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    CHECKPOINT_FIELD_NUMBER: _ClassVar[int]
    SEGMENT_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    kind: TabletCommit.Kind
    tablet: int
    epoch: int
    checkpoint: Checkpoint
    segment: int
    reason: str
    sequence: int
    def __init__(self, kind: _Optional[_Union[TabletCommit.Kind, str]] = ..., tablet: _Optional[int] = ..., epoch: _Optional[int] = ..., checkpoint: _Optional[_Union[Checkpoint, _Mapping]] = ..., segment: _Optional[int] = ..., reason: _Optional[str] = ..., sequence: _Optional[int] = ...) -> None: ...

class CommitRequest(_message.Message):
    __slots__ = ("server", "tablet_commits")
    SERVER_FIELD_NUMBER: _ClassVar[int]
    TABLET_COMMITS_FIELD_NUMBER: _ClassVar[int]
    server: str
    tablet_commits: _containers.RepeatedCompositeFieldContainer[TabletCommit]
    def __init__(self, server: _Optional[str] = ..., tablet_commits: _Optional[_Iterable[_Union[TabletCommit, _Mapping]]] = ...) -> None: ...

class CommitResponse(_message.Message):
    __slots__ = ("committed",)
    COMMITTED_FIELD_NUMBER: _ClassVar[int]
    committed: _containers.RepeatedScalarFieldContainer[bool]
    def __init__(self, committed: _Optional[_Iterable[bool]] = ...) -> None: ...

class MasterStatus(_message.Message):
    __slots__ = ("cluster", "holds_lock")
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    HOLDS_LOCK_FIELD_NUMBER: _ClassVar[int]
    cluster: str
    holds_lock: bool
    def __init__(self, cluster: _Optional[str] = ..., holds_lock: _Optional[bool] = ...) -> None: ...
