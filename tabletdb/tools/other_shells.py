"""What to say to a word that is no command. Most are commands of HBase's shell, of cbt or of a SQL prompt."""

from collections.abc import Iterable
from difflib import get_close_matches

# Our command line, and the words that others have for it.
EQUIVALENTS = {
    "tables": "list ls show exists",
    "describe TABLE": "desc",
    "create TABLE FAMILY...": "createtable",
    "drop TABLE": "deletetable drop_all",
    "alter TABLE --add FAMILY": "createfamily",
    "alter TABLE --drop FAMILY": "deletefamily",
    "alter TABLE FAMILY --max-versions N --max-age AGE": "setgcpolicy",
    "put TABLE ROW FAMILY:QUALIFIER=VALUE": "set insert update",
    "get TABLE ROW": "lookup",
    "get TABLE ROW --counter COLUMN": "get_counter",
    "scan TABLE": "read",
    "increment TABLE ROW COLUMN": "incr",
    "delete TABLE ROW [COLUMN]...": "deleteall deleterow deletecolumn",
    "delete TABLE --all": "truncate truncate_preserve deleteallrows",
    "sql QUERY": "select query",
    "servers": "status list_liveservers listclusters",
    "tablets TABLE": "list_regions get_splits locate_region samplerowkeys",
    "merge TABLE KEY": "merge_region",
    "balance": "balancer",
    "drain ADDRESS": "decommission_regionservers",
    "undrain ADDRESS": "recommission_regionserver",
    "compact TABLE": "major_compact",
    "verify": "hbck",
    "snapshot create TABLE NAME": "createsnapshot createbackup",
    "snapshot list": "list_snapshots listsnapshots list_table_snapshots",
    "snapshot delete NAME": "delete_snapshot deletesnapshot",
    "restore SNAPSHOT --as TABLE": "clone_snapshot restore_snapshot createtablefromsnapshot",
    "replicate TABLE PEER": "add_peer enable_table_replication",
    "replicate TABLE PEER --stop": "remove_peer disable_table_replication",
    "replication": "list_peers list_replicated_tables",
    "token create NAME": "grant set_auths",
    "token list": "user_permission get_auths",
    "token revoke NAME": "revoke",
    "--version": "version",
    "--help": "help doc",
}
_NEEDLESS = {
    "A table is always enabled: `alter` and `drop` work on it as it is": "disable enable is_enabled is_disabled",
    "A write is durable once it is acknowledged. To rewrite a table's files, use `compact TABLE`": "flush",
    "Any instance exists as soon as it is named: give a command --instance NAME": (
        "use createinstance listinstances create_namespace list_namespace"
    ),
}
_ANSWERS = {word: f"Use `{ours}`" for ours, words in EQUIVALENTS.items() for word in words.split()} | {
    word: answer for answer, words in _NEEDLESS.items() for word in words.split()
}
# Two swapped letters in four pass. Python's default would take "list" for "split".
_LEAST_LIKENESS = 0.75


def advice_for(word: str, commands: Iterable[str]) -> str:
    if answer := _ANSWERS.get(word := word.lower()):
        return f"{answer}."
    alike = get_close_matches(word, list(commands), cutoff=_LEAST_LIKENESS)
    return f"Did you mean {' or '.join(map(repr, alike))}?" if alike else "--help lists the commands."
