import asyncio

import pytest

from tabletdb.storage.files import FileCache
from tabletdb.storage.stores.directory import DirectoryStore
from tests.master.test_backups import cells, filled
from tests.support.cluster import Cluster


@pytest.mark.parametrize("kind", ["moto", pytest.param("hdfs", marks=pytest.mark.slow)])
def test_a_backup_goes_to_a_remote_store_and_back(request, tmp_path, kind):
    service = request.getfixturevalue(kind)
    url = service.new_url()
    with Cluster(tmp_path, servers=1, environment=service.client_environment) as cluster, cluster.connect() as db:
        expected = cells(filled(db, "t"))
        assert db.backup("t", url).copied_files > 0
        assert db.backup("t", url).copied_files == 0
        db.drop_table("t")
        assert cells(db.restore_backup(url, "t")) == expected


def test_a_restarted_server_downloads_only_what_its_cache_lacks_or_has_damaged(tmp_path):
    downloads = []

    class Remote(DirectoryStore):
        def download(self, path, destination):
            downloads.append(path)
            destination.write_bytes(self.read(path))

        def upload(self, source, path):
            self.create(path, source.read_bytes())

    async def run():
        store = Remote(tmp_path / "store")
        store.probe()
        before, files = FileCache(store, tmp_path / "cache"), []
        for name in ("kept", "damaged"):
            (tmp_path / name).write_text(name)
            files.append(await before.store(tmp_path / name, f"tablets/1/{name}"))
        (await before.fetch(files[1])).write_text("dameged")
        after = FileCache(store, tmp_path / "cache")
        return [(await after.fetch(file)).read_text() for file in files]

    assert asyncio.run(run()) == ["kept", "damaged"]
    assert downloads == ["tablets/1/damaged"]
