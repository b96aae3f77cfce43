"""What every store promises."""

import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tabletdb.storage.stores.urls import open_store


def test_create_refuses_a_second_writer_even_of_the_same_bytes(store, url):
    store.create("root/1", b"first")
    for data in (b"second", b"first"):
        with pytest.raises(FileExistsError):
            open_store(url).create("root/1", data)
    assert store.read("root/1") == b"first"
    assert store.list("root") == ["root/1"]


def test_one_of_many_racing_creators_wins(store):
    start = threading.Barrier(6)

    def create(path, data):
        start.wait()
        try:
            store.create(path, data)
        except FileExistsError:
            return None
        return data

    with ThreadPoolExecutor(6) as pool:
        for path in (f"root/{number}" for number in range(5)):
            outcomes = pool.map(create, [path] * 6, [b"writer %d" % writer for writer in range(6)])
            assert [data for data in outcomes if data] == [store.read(path)]


def test_an_object_may_be_empty(store, tmp_path):
    store.create("logs/a/permit", b"")
    store.download("logs/a/permit", tmp_path / "copy")
    assert store.read("logs/a/permit") == (tmp_path / "copy").read_bytes() == b""


def test_an_objects_start_can_be_read_alone(store):
    store.create("root/1", b"0123456789")
    store.create("root/2", b"")
    assert [store.read_start("root/1", size) for size in (4, 99)] == [b"0123", b"0123456789"]
    assert store.read_start("root/2", 4) == b""
    with pytest.raises(FileNotFoundError):
        store.read_start("root/3", 4)


def test_a_missing_object_is_file_not_found(store, tmp_path):
    store.create("logs/a/permit", b"")
    for path in ("logs/a/absent", "logs/b/absent"):
        for call in (store.read, store.confirm, store.read_appended, lambda path: store.download(path, tmp_path / "x")):
            with pytest.raises(FileNotFoundError):
                call(path)
    assert not (tmp_path / "x").exists()


def test_confirm_sees_another_clients_delete(store, url):
    store.create("logs/a/permit", b"")
    store.confirm("logs/a/permit")
    open_store(url).delete("logs/a/permit")
    with pytest.raises(FileNotFoundError):
        store.confirm("logs/a/permit")
    assert store.list("logs") == []


def test_list_is_sorted_recursive_and_keeps_to_its_directory(store):
    assert store.list("logs") == []
    for path in ("logs/a/2", "logs/ab/1", "logs/a/deep/er", "logs/a/10", "logs2/x", "cluster"):
        store.create(path, b"x")
    assert store.list("logs/a") == ["logs/a/10", "logs/a/2", "logs/a/deep/er"]
    assert store.list("logs") == ["logs/a/10", "logs/a/2", "logs/a/deep/er", "logs/ab/1"]


@pytest.mark.slow
def test_list_and_delete_go_past_one_page(store):
    paths = [f"logs/a/{number:05}" for number in range(1010)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda path: store.create(path, b""), paths))
    assert store.list("logs") == paths
    store.delete(*paths[1:])
    assert store.list("logs") == paths[:1]


def test_delete_ignores_what_is_absent_and_frees_the_name(store):
    store.create("tablets/t/1/a", b"old")
    store.delete()
    store.delete("tablets/t/1/absent", "tablets/t/1/a", "tablets/nowhere/x")
    assert store.list("tablets") == []
    store.create("tablets/t/1/a", b"new")
    assert store.read("tablets/t/1/a") == b"new"


def test_deletes_do_not_disturb_neighbours_being_written_and_listed(store):
    store.create("tablets/t/kept/file", b"")

    def churn(worker):
        for _ in range(10):
            store.create(f"tablets/t/shared/{worker}", b"")
            assert {"tablets/t/kept/file", f"tablets/t/shared/{worker}"} <= set(store.list("tablets"))
            store.delete(f"tablets/t/shared/{worker}")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(churn, range(3)))


@pytest.mark.parametrize("size", [0, 1000, (17 << 20) + 1])
def test_upload_replaces_an_earlier_attempt_and_downloads_whole(store, tmp_path, size):
    data = random.Random(size).randbytes(size)
    for name, contents in (("earlier", b"earlier"), ("later", data)):
        (tmp_path / name).write_bytes(contents)
        store.upload(tmp_path / name, "tablets/t/1/000005.ldb")
    store.download("tablets/t/1/000005.ldb", tmp_path / "copy")
    assert (tmp_path / "copy").read_bytes() == data
    assert store.list("tablets") == ["tablets/t/1/000005.ldb"]


def test_appends_are_readable_while_the_appender_is_open(store, url):
    store.create("logs/a/permit", b"")
    groups = [random.Random(size).randbytes(size) for size in (5 << 20, 1, 511, 513, 70_000)]
    groups = groups if store.appendable else groups[:1]
    appender = store.open_appender("logs/a/1")
    for group in groups:
        appender.append(group)
    other = open_store(url)
    assert other.list("logs/a") == ["logs/a/1", "logs/a/permit"]
    assert other.read_appended("logs/a/1") == b"".join(groups)
    appender.close()


def test_an_append_outlives_its_killed_process(store, url):
    store.create("logs/a/permit", b"")
    script = (
        "import os, sys; from tabletdb.storage.stores.urls import open_store\n"
        "appender = open_store(sys.argv[1]).open_appender('logs/a/1')\n"
        "appender.append(b'acknowledged'); os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, url]).returncode == -9
    assert store.read_appended("logs/a/1") == b"acknowledged"


def test_probe_passes_and_leaves_nothing(store):
    store.create("cluster", b"x")
    store.probe()
    assert store.list("") == ["cluster"]
