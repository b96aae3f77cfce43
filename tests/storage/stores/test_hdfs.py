import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from hdfs_native import Client

from tabletdb.protocol.errors import FailedPrecondition
from tabletdb.storage.stores.urls import open_store
from tests.support.hdfs import Hdfs
from tests.support.serve import wait_until

pytestmark = pytest.mark.slow

FIRST_CALLS_AT_ONCE = """
import sys, time
from concurrent.futures import ThreadPoolExecutor
from jpype import _jcustomizer
from tabletdb.storage.stores.urls import open_store
store = open_store(sys.argv[1])
# JPype calls this while a class is half-wrapped.
hints = _jcustomizer.getClassHints
_jcustomizer.getClassHints = lambda name: time.sleep(0.01) or hints(name)
def probe(number):
    time.sleep(0.003 * number)
    store.probe()
with ThreadPoolExecutor(8) as pool:
    list(pool.map(probe, range(8)))
"""


@pytest.fixture
def url(hdfs):
    return hdfs.new_url()


def test_reading_a_log_leaves_its_writer_its_lease(store, url, caplog):
    store.create("logs/a/permit", b"")
    appender = store.open_appender("logs/a/1")
    appender.append(b"before")
    assert open_store(url).read_appended("logs/a/1") == b"before"
    appender.append(b" and after")
    assert store.read_appended("logs/a/1") == b"before and after"
    assert not caplog.records
    appender.close()


def test_an_appender_goes_on_after_losing_its_lease(store, url, hdfs):
    store.create("logs/a/permit", b"")
    appender = store.open_appender("logs/a/1")
    appender.append(b"before")
    wait_until(lambda: Client(hdfs.address).recover_lease(f"{url.removeprefix(hdfs.address)}/logs/a/1"))
    appender.append(b" and after")
    assert store.read_appended("logs/a/1") == b"before and after"
    appender.close()


def test_files_of_the_hdfs_native_library_are_read_and_its_open_log_too(store, url, hdfs):
    root, client = url.removeprefix(hdfs.address), Client(hdfs.address)
    data = bytes(range(256)) * 20_000
    with client.create(f"{root}/tablets/1/file") as file:
        file.write(data)
    log = client.create(f"{root}/logs/a/1")
    for group in (data, b"last"):
        log.write(group)
        log.hsync()
    assert store.read("tablets/1/file") == data
    assert store.read_appended("logs/a/1") == data + b"last"
    log.close()


def test_a_silent_namenode_fails_a_confirm_and_only_delays_an_append(store, hdfs, caplog):
    store.create("logs/a/permit", b"")
    appender = store.open_appender("logs/a/1")
    appender.append(b"one")
    with ThreadPoolExecutor() as pool:
        hdfs.pause()
        try:
            appending = pool.submit(appender.append, b"two")
            opening = pool.submit(store.open_appender, "logs/a/2")
            with pytest.raises(OSError, match=r"logs/a/permit.*time"):
                pool.submit(store.confirm, "logs/a/permit").result(30)
            wait_until(lambda: "logs/a/1" in caplog.text)
        finally:
            hdfs.resume()
        appending.result()
    store.confirm("logs/a/permit")
    for each in (appender, opening.result()):
        each.append(b"three")
        each.close()
    assert (store.read("logs/a/1"), store.read("logs/a/2")) == (b"onetwothree", b"three")


def test_open_logs_outlast_a_crash_of_all_of_hdfs_and_a_lost_one_is_not_read_as_empty(tmp_path):
    with Hdfs(tmp_path) as hdfs:
        store = open_store(hdfs.new_url())
        store.create("logs/a/permit", b"")
        appenders = {name: store.open_appender(f"logs/a/{name}") for name in ("read", "resumed", "lost")}
        for name, appender in appenders.items():
            appender.append(name.encode())
        hdfs.kill()
        [block] = [file for file in (tmp_path / "data").rglob("blk_*") if file.read_bytes() == b"lost"]
        for file in block.parent.glob(f"{block.name}*"):
            file.unlink()
        hdfs.start()
        assert store.read_appended("logs/a/read") == b"read"
        appenders["resumed"].append(b" later")
        assert store.read_appended("logs/a/resumed") == b"resumed later"
        with pytest.raises(OSError, match="logs/a/lost"):
            store.read_appended("logs/a/lost")


def test_a_new_process_may_make_its_first_calls_from_many_threads_at_once(url, tmp_path):
    subprocess.run([sys.executable, "-c", FIRST_CALLS_AT_ONCE, url], cwd=tmp_path, check=True, timeout=120)


def test_a_deleted_log_takes_no_new_segment(store):
    store.create("logs/a/permit", b"")
    store.delete("logs/a/permit")
    with pytest.raises(FileNotFoundError):
        store.open_appender("logs/a/2")


def test_another_users_store_is_refused_in_one_line(store, url, monkeypatch):
    store.create("cluster", b"x")
    monkeypatch.setenv("HADOOP_USER_NAME", "stranger")
    with pytest.raises(FailedPrecondition, match="Permission denied: user=stranger") as raised:
        open_store(url).probe()
    assert "org.apache" not in str(raised.value)


def test_empty_directories_and_abandoned_drafts_go(store, url, hdfs):
    root, client = url.removeprefix(hdfs.address), Client(hdfs.address)
    store.create("tablets/t/start/1/file", b"x")
    store.delete("tablets/t/start/1/file")
    for name in ("abandoned", "in-use"):
        client.create(f"{root}/drafts/{name}").close()
    client.set_times(f"{root}/drafts/abandoned", 1, 1)
    store.probe()
    left = {entry.path.removeprefix(root) for entry in client.list_status(root, recursive=True)}
    assert left == {"/drafts", "/drafts/in-use", "/probes", "/tablets"}


def test_calls_wait_for_a_stalled_hdfs_and_let_other_threads_run(store, hdfs):
    store.create("logs/a/permit", b"x")
    appender = store.open_appender("logs/a/1")
    appender.append(b"one")
    calls = [
        lambda: appender.append(b"two"),
        lambda: store.confirm("logs/a/permit"),
        lambda: store.read("logs/a/permit"),
        lambda: store.read_appended("logs/a/permit"),
        lambda: list(store._files_below("logs")),
        lambda: store.create("root/1", b"x"),
        lambda: store.delete("root/0"),
        lambda: store.open_appender("logs/a/2").close(),
    ]
    with ThreadPoolExecutor(len(calls)) as pool:
        hdfs.pause()
        try:
            time.sleep(0.1)
            futures = [pool.submit(call) for call in calls]
            assert not wait(futures, timeout=0.5).done
        finally:
            hdfs.resume()
        for future in futures:
            future.result()
    appender.close()
    assert store.read_appended("logs/a/1") == b"onetwo"
