import pytest

import tabletdb


def test_a_table_goes_only_to_a_name_that_its_admin_holds_too(secured, table_id):
    old, new = table_id, f"{table_id}-new"
    secured.root.create_table(old, ["public", "private"]).put("a", {"public:": "kept"})
    for held, read in ((old, new), (new, old)):
        with secured.connect(secured.token(admin=[held], read=[read])) as db:
            for call in (db.rename_table, db.clone_table, db.undrop_table):
                with pytest.raises(tabletdb.PermissionDenied):
                    call(old, new)
    with secured.connect(secured.token(admin=[old, new])) as db, secured.connect(secured.token(read=[old])) as reader:
        assert reader.table(old).get("a")
        db.rename_table(old, new)
        with pytest.raises(tabletdb.NotFound):
            reader.table(old).get("a")
        db.drop_table(new)
        assert not reader.dropped_tables()
        with secured.connect(secured.token(read=[f"{new}:public"])) as partial:
            assert [each.name for each in partial.dropped_tables()] == [new]
            for call in (partial.undrop_table, partial.purge_dropped):
                with pytest.raises(tabletdb.PermissionDenied):
                    call(new)
        assert db.undrop_table(new, old).get("a")
        db.drop_table(old, purge=True)
