"""Settings that Google's admin API has and tabletdb would not act on. To accept one would be a false promise.

These check only what a request sets. What an earlier release stored is still read.
"""

from tabletdb.protocol.bigtable import Message
from tabletdb.protocol.errors import Aborted, InvalidArgument, Unimplemented

_KEY_FIELD_KINDS = ("bytes_type", "string_type", "int64_type", "timestamp_type")


def check_cluster(cluster: Message) -> None:
    if cluster.encryption_config.kms_key_name:
        raise Unimplemented(
            "encryption_config.kms_key_name is not supported: tabletdb does not encrypt its store, "
            "so encrypt the disk or the bucket"
        )


def check_app_profile(profile: Message) -> None:
    if any(field.name == "memory_config" for field, _ in profile.standard_isolation.ListFields()):
        raise Unimplemented("standard_isolation.memory_config is not supported: tabletdb has no memory layers")


def check_profile_etag(profile: Message) -> None:
    """Google's own tests require that an app profile has no etag, so none can be current."""
    if profile.etag:
        raise Aborted("app_profile.etag is not that of the app profile, which has none: get the profile again")


def check_backup_policy(policy: Message) -> None:
    """Clients turn a policy off with `disabled`, or by sending it with every duration zero."""
    given = {field.name: value for field, value in policy.ListFields()}
    if "disabled" not in given and any(not hasattr(value, "ByteSize") or value.ByteSize() for value in given.values()):
        raise Unimplemented("table.automated_backup_policy can only be disabled: run `tabletdb backup` on a schedule")


def check_row_key_schema(schema: Message) -> None:
    """Queries decode keys by it, and would each fail on one that they cannot follow."""
    for field in schema.fields:
        if (kind := field.type_.WhichOneof("kind")) not in _KEY_FIELD_KINDS:
            raise InvalidArgument(
                f"table.row_key_schema: the field {field.field_name[:80]!r} is of {kind or 'no type'}, "
                f"and must be of one of {', '.join(_KEY_FIELD_KINDS)}"
            )
    encoding = schema.encoding
    if len(schema.fields) > 1 and not (encoding.delimited_bytes.delimiter or encoding.HasField("ordered_code_bytes")):
        raise InvalidArgument("table.row_key_schema has several fields, so it needs a delimiter or ordered_code_bytes")
