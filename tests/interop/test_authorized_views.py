"""Authorized views in a cluster without tokens. What a token granted one may do is in frontend/test_view_rights.py."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import tabletdb
from tabletdb.protocol.bigtable import admin, v2
from tests.interop.raw import DATA, INSTANCES, Code, put, refused

View = admin.AuthorizedView
EVERY_QUALIFIER = {"qualifier_prefixes": [b""]}
TENANT = {
    "row_prefixes": [b"b", b"n"],
    "family_subsets": {"f": {"qualifiers": [b"q"], "qualifier_prefixes": [b"p-"]}, "g": EVERY_QUALIFIER},
}
ROWS = [b"a", b"b", b"b\xff", b"c", b"n1", b"z"]
COLUMNS = [("f", b"p"), ("f", b"p-1"), ("f", b"q"), ("f", b"q1"), ("g", b""), ("h", b"q")]


def create(api, view_id="v", subset=TENANT, **view):
    creation = {"parent": api.table, "authorized_view_id": view_id, "authorized_view": {"subset_view": subset, **view}}
    return api.operation("CreateAuthorizedView", View, **creation)


def update(api, name, paths=(), **view):
    return api.operation(
        "UpdateAuthorizedView", View, authorized_view={"name": name, **view}, update_mask={"paths": paths}
    )


def through(view):
    return {"table_name": "", "authorized_view_name": view.name}


@pytest.fixture
def view(api):
    api.create({"f": {}, "g": {}, "h": {}}, [b"b1", b"m", b"n0", b"o"])
    api.bulk([(row, [put(qualifier=qualifier, family=family) for family, qualifier in COLUMNS]) for row in ROWS])
    return create(api)


def test_views_are_shown_at_each_level_of_detail_and_listed_in_pages(api, view):
    assert view.subset_view == View.SubsetView(**TENANT) and view.etag
    assert api.admin("GetAuthorizedView", View, name=view.name) == view
    assert api.admin("GetAuthorizedView", View, name=view.name, view="BASIC") == View(name=view.name, etag=view.etag)
    earlier = create(api, "a")
    listing = {"response": admin.ListAuthorizedViewsResponse, "parent": api.table, "page_size": 1}
    first = api.admin("ListAuthorizedViews", **listing)
    last = api.admin("ListAuthorizedViews", **listing, page_token=first.next_page_token, view="FULL")
    assert [*first.authorized_views, *last.authorized_views] == [View(name=earlier.name), view]
    assert not last.next_page_token


def test_an_update_changes_what_its_mask_names_and_is_in_force_when_it_returns(api, view):
    protected = update(api, view.name, deletion_protection=True)
    assert protected.deletion_protection and protected.subset_view == view.subset_view
    moved = update(api, view.name, ["subset_view.row_prefixes"], subset_view={"row_prefixes": [b"a", b"z"]})
    assert moved.deletion_protection and moved.subset_view.family_subsets == view.subset_view.family_subsets
    assert api.keys(**through(view)) == [b"a", b"z"]
    emptied = update(api, view.name, ["*"])
    assert not emptied.deletion_protection and emptied.subset_view == View.SubsetView()
    assert api.keys(**through(view)) == []
    with refused(Code.INVALID_ARGUMENT, "cannot be updated"):
        update(api, view.name, ["name"])
    api.admin("DeleteAuthorizedView", name=view.name, etag=emptied.etag)
    for rows in ({}, {"row_keys": [b"a"]}, {"row_keys": [b"z"]}):
        with refused(Code.NOT_FOUND, "no authorized view 'v'"):
            api.keys(rows=rows, **through(view))


def test_a_stale_etag_is_aborted_even_after_the_view_was_made_again(api, view):
    api.admin("DeleteAuthorizedView", name=view.name)
    create(api)
    with refused(Code.ABORTED, "etag"):
        update(api, view.name, etag=view.etag, deletion_protection=True)
    with refused(Code.ABORTED, "etag"):
        api.admin("DeleteAuthorizedView", name=view.name, etag=view.etag)


def test_updates_of_different_fields_at_once_both_last(api, view):
    changes = [
        (["deletion_protection"], {"deletion_protection": True}),
        (["subset_view.row_prefixes"], {"subset_view": {"row_prefixes": [b"z"]}}),
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda change: update(api, view.name, change[0], **change[1]), changes))
    found = api.admin("GetAuthorizedView", View, name=view.name, view="FULL")
    assert found.deletion_protection and found.subset_view.row_prefixes == [b"z"]


def test_a_protected_view_keeps_itself_its_table_and_its_instance(api, view):
    update(api, view.name, deletion_protection=True)
    with refused(Code.FAILED_PRECONDITION, "protected"):
        api.admin("DeleteAuthorizedView", name=view.name)
    with refused(Code.FAILED_PRECONDITION, "authorized view v"):
        api.admin("DeleteTable", name=api.table)
    with refused(Code.FAILED_PRECONDITION, "authorized view v"):
        api.admin("DeleteInstance", service=INSTANCES, name=api.instance)
    api.modify({"id": "g", "drop": True})
    update(api, view.name, ["deletion_protection"])
    assert [cell[1] for cell in api.cells(b"b", **through(view))] == [b"p-1", b"q"]
    api.admin("DeleteTable", name=api.table)
    api.create()
    with refused(Code.NOT_FOUND):
        api.keys(**through(view))


def test_a_restored_table_has_no_views(api, view):
    cluster = f"{api.instance}/clusters/i-c1"
    backup = {"source_table": api.table, "expire_time": {"seconds": int(time.time()) + 86_400}}
    name = api.operation("CreateBackup", admin.Backup, parent=cluster, backup_id="b", backup=backup).name
    restored = api.operation("RestoreTable", admin.Table, parent=api.instance, table_id="again", backup=name)
    listed = api.admin("ListAuthorizedViews", admin.ListAuthorizedViewsResponse, parent=restored.name)
    assert not listed.authorized_views


def test_a_bad_view_is_refused_with_its_cause(api, view):
    for code, text, view_id, subset in [
        (Code.ALREADY_EXISTS, "view v", "v", TENANT),
        (Code.INVALID_ARGUMENT, "authorized view id", "a/b", TENANT),
        (Code.INVALID_ARGUMENT, "authorized view id", "", TENANT),
        (Code.INVALID_ARGUMENT, "subset_view", "w", None),
        (Code.NOT_FOUND, "family 'typo'", "w", {"family_subsets": {"typo": EVERY_QUALIFIER}}),
        (Code.INVALID_ARGUMENT, "row prefix", "w", {"row_prefixes": [bytes(4097)]}),
        (Code.INVALID_ARGUMENT, "16 KiB", "w", {"row_prefixes": [bytes(4000)] * 5}),
    ]:
        with refused(code, text):
            create(api, view_id, subset)
    with refused(Code.INVALID_ARGUMENT, "not both"):
        api.keys(authorized_view_name=view.name)


def test_a_tables_views_have_a_limit_together(api):
    api.create()
    large = {"row_prefixes": [bytes(4000)] * 4}
    for number in range(16):
        create(api, f"v{number}", large)
    with refused(Code.RESOURCE_EXHAUSTED, "256 KiB"):
        create(api, "more", large)


def test_reads_are_filtered(api, view):
    inside = [b"b", b"b\xff", b"n1"]
    assert api.keys(**through(view)) == inside
    assert api.keys(reversed=True, rows_limit=2, **through(view)) == inside[:0:-1]
    assert api.keys(rows={"row_keys": ROWS}, **through(view)) == inside
    assert api.keys(rows={"row_ranges": [{"start_key_open": b"b"}]}, **through(view)) == inside[1:]
    assert api.keys(rows={"row_ranges": [{"start_key_closed": b"p"}]}, **through(view)) == []
    assert api.cells(b"a", **through(view)) == []
    both = {"interleave": {"filters": [{"pass_all_filter": True}, {"apply_label_transformer": "copy"}]}}
    for row_filter, expected in [
        (None, [("f", b"p-1"), ("f", b"q"), ("g", b"")]),
        ({"cells_per_row_limit_filter": 1}, [("f", b"p-1")]),
        ({"cells_per_row_offset_filter": 2}, [("g", b"")]),
        ({"column_qualifier_regex_filter": b"q.*"}, [("f", b"q")]),
        ({"column_range_filter": {"family_name": "f", "start_qualifier_open": b"q"}}, []),
        ({"family_name_regex_filter": "[gh]"}, [("g", b"")]),
        ({"condition": {"predicate_filter": {"column_qualifier_regex_filter": b"q1"}, "true_filter": both}}, []),
        (both, sorted([("f", b"p-1"), ("f", b"q"), ("g", b"")] * 2)),
    ]:
        assert [cell[:2] for cell in api.cells(b"b", filter=row_filter, **through(view))] == expected, row_filter
    with refused(Code.NOT_FOUND, "no column family 'h'"):
        api.keys(filter={"family_name_regex_filter": "h"}, **through(view))


def test_samples_are_clipped_to_the_view(api, view):
    def samples(view, **fields):
        return [sample.row_key for sample in api.data("SampleRowKeys", **through(view), **fields)]

    assert samples(view) == [b"b1", b"c", b"n0", b"o"]
    assert samples(view, row_range={"start_key_closed": b"b2", "end_key_closed": b"n5"}) == [b"c", b"n0", b"n5"]
    assert samples(create(api, "all", {"row_prefixes": [b""]})) == [b"b1", b"m", b"n0", b"o", b""]
    assert samples(create(api, "none", {})) == [b""]


def test_a_write_outside_is_refused_and_changes_nothing(api, view):
    before = api.rows()
    for row, mutation in [
        (b"a", put(b"new")),
        (b"b", put(b"new", qualifier=b"q1")),
        (b"b", put(b"new", family="h")),
        (b"b", put(b"new", family="unknown")),
        (b"n1", {"delete_from_column": {"family_name": "f", "column_qualifier": b"p"}}),
        (b"n1", {"delete_from_family": {"family_name": "f"}}),
        (b"n1", {"delete_from_row": {}}),
    ]:
        with refused(Code.PERMISSION_DENIED, "outside the Authorized View v"):
            api.mutate(row, put(b"new"), mutation, **through(view))
        with refused(Code.PERMISSION_DENIED, "outside"):
            api.data("CheckAndMutateRow", row_key=row, false_mutations=[mutation], **through(view))
    for row, qualifier in [(b"z", b"q"), (b"b", b"q1")]:
        rule = {"family_name": "f", "column_qualifier": qualifier, "append_value": b"+"}
        with refused(Code.PERMISSION_DENIED, "outside"):
            api.data("ReadModifyWriteRow", row_key=row, rules=[rule], **through(view))
    assert api.rows() == before
    api.mutate(b"b", put(b"new"), {"delete_from_family": {"family_name": "g"}}, **through(view))
    assert [cell[3] for cell in api.cells(b"b", **through(view))] == [b"v", b"new"]


def test_entries_outside_fail_one_by_one(api, view):
    entries = [{"row_key": row, "mutations": [put(b"new")]} for row in ROWS]
    [response] = api.data("MutateRows", entries=entries, **through(view))
    assert [entry.status.code for entry in response.entries] == [7, 0, 0, 7, 0, 7]
    assert api.keys(filter={"value_regex_filter": b"new"}) == [b"b", b"b\xff", b"n1"]


def test_a_predicate_may_not_name_what_is_outside_and_a_pattern_does_not_see_it(api, view):
    def holds(*links):
        condition = {"predicate_filter": {"chain": {"filters": [*links, {"pass_all_filter": True}]}}}
        [answer] = api.data("CheckAndMutateRow", row_key=b"b", true_mutations=[put()], **condition, **through(view))
        return answer.predicate_matched

    assert holds({"family_name_regex_filter": "f"}, {"column_qualifier_regex_filter": rb"p\-1"})
    assert holds({"column_range_filter": {"family_name": "f", "end_qualifier_closed": b"q"}})
    assert not holds({"column_qualifier_regex_filter": b"q[0-9]"})
    for links in (
        [{"family_name_regex_filter": "h"}],
        [{"column_qualifier_regex_filter": b"q1"}, {"family_name_regex_filter": "f"}],
        [{"column_range_filter": {"family_name": "f", "start_qualifier_open": b"q"}}],
    ):
        with refused(Code.PERMISSION_DENIED, "predicate_filter"):
            holds(*links)


def split_behind_the_server(api, key):
    """Its next write there goes to a tablet that is gone, and is sent again."""
    _, project, _, instance = api.instance.split("/")
    with tabletdb.connect(api.address, project=project, instance=instance) as db:
        db.split("t", key)


def test_a_batch_that_is_divided_and_sent_again_keeps_its_view(api, view):
    split_behind_the_server(api, "c")
    entries = [{"row_key": row, "mutations": [put(b"new")]} for row in (b"b2", b"c")]
    [response] = api.data("MutateRows", entries=entries, **through(view))
    assert [entry.status.code for entry in response.entries] == [0, 7]


@pytest.mark.parametrize("resent", [False, True])
def test_writes_that_arrive_together_keep_each_its_own_view(api, view, resent):
    """A server gathers such writes into groups."""
    other = create(api, "other", {"row_prefixes": [b"n"], "family_subsets": {"h": EVERY_QUALIFIER}})
    ways = [({"table_name": api.table}, "fh"), (through(view), "f"), (through(other), "h")]
    cases = [(target, family, family in allowed) for target, allowed in ways for family in "fh"] * 40
    mutate = api.channel.unary_unary(f"/{DATA}/MutateRow")
    requests = [
        v2.MutateRowRequest(row_key=b"n2-%03d" % number, mutations=[put(family=family)], **target)
        for number, (target, family, _) in enumerate(cases)
    ]
    if resent:
        split_behind_the_server(api, "n2-120")
    calls = [mutate.future(request.SerializeToString(), timeout=60) for request in requests]
    assert [call.code() for call in calls] == [Code.OK if allowed else Code.PERMISSION_DENIED for *_, allowed in cases]
    written = [request.row_key for request, (*_, allowed) in zip(requests, cases, strict=True) if allowed]
    assert api.keys(filter={"row_key_regex_filter": b"n2.*"}) == written
