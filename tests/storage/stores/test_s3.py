import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tabletdb.protocol.errors import FailedPrecondition, InvalidArgument
from tabletdb.storage.stores.s3 import PART_BYTES, S3Store
from tabletdb.storage.stores.urls import open_store
from tests.support.cluster import START_AGAIN, Cluster
from tests.support.proxy import FaultyProxy
from tests.support.s3 import KEY, s3_environment
from tests.support.serve import run_tabletdb, wait_until


@pytest.fixture
def proxy(request, monkeypatch):
    server = request.getfixturevalue(getattr(request, "param", "moto"))
    with FaultyProxy(server.port) as proxy:
        for name, value in s3_environment(proxy.server_port).items():
            monkeypatch.setenv(name, value)
        proxy.url = server.new_url()
        yield proxy


@pytest.fixture
def store(proxy):
    return S3Store(proxy.url, retry_seconds=0.2)


def puts(proxy):
    return [path for method, path in proxy.requests if method == "PUT"]


def test_create_waits_out_conflicts_and_throttling(proxy):
    proxy.put_faults = [409, 503, 429]
    store = S3Store(proxy.url)
    store.create("root/1", b"mine")
    assert store.read("root/1") == b"mine"


def test_endless_conflicts_are_not_mistaken_for_another_writer(store, proxy):
    proxy.put_faults = [409] * 100
    with pytest.raises(OSError, match="409") as raised:
        store.create("root/1", b"mine")
    assert not isinstance(raised.value, FileExistsError)


def test_create_knows_its_own_write_when_the_reply_is_lost(store, proxy):
    proxy.put_faults = ["lose reply", "lose reply"]
    store.create("root/1", b"same")
    with pytest.raises(FileExistsError):
        store.create("root/1", b"same")


@pytest.mark.parametrize("fault", ["lose request", 504])
def test_create_never_resends_a_request_that_may_still_land(store, proxy, fault):
    proxy.put_faults = [fault]
    with pytest.raises(OSError, match="logs/a/permit"):
        store.create("logs/a/permit", b"")
    assert len(puts(proxy)) == 1


def test_an_append_outlasts_an_outage_that_fails_other_calls(store, proxy, tmp_path):
    (tmp_path / "file").write_bytes(b"x")
    outage = [503, 500, "lose request", "lose reply"] * 3
    proxy.put_faults = list(outage)
    with pytest.raises(OSError, match="tablets/file"):
        store.upload(tmp_path / "file", "tablets/file")
    proxy.put_faults = list(outage)
    appender = store.open_appender("logs/a/1")
    appender.append(b"group")
    assert not proxy.put_faults
    with pytest.raises(OSError, match="one append"):
        appender.append(b"more")
    assert store.read_appended("logs/a/1") == b"group"


def test_an_append_outlasts_a_refusal(store, proxy):
    proxy.put_faults = [403, 401, 403]
    store.open_appender("logs/a/1").append(b"group")
    assert store.read("logs/a/1") == b"group"


def test_an_append_to_a_bucket_that_is_gone_fails(proxy):
    with pytest.raises(OSError, match="no such bucket"):
        open_store("s3://absent/prefix").open_appender("logs/a/1").append(b"group")


def test_a_request_that_hangs_is_overtaken_by_its_twin(store, proxy, tmp_path):
    (tmp_path / "file").write_bytes(b"x")
    store.create("logs/a/permit", b"")
    proxy.head_faults, proxy.put_faults = ["hang"] * 2, ["hang"] * 2
    with ThreadPoolExecutor() as pool:
        calls = [
            pool.submit(store.confirm, "logs/a/permit"),
            pool.submit(store.upload, tmp_path / "file", "tablets/file"),
            pool.submit(store.open_appender("logs/a/1").append, b"group"),
        ]
        for call in calls:
            call.result()
    assert store.list("") == ["logs/a/1", "logs/a/permit", "tablets/file"]


@pytest.mark.slow
def test_an_upload_may_take_longer_than_a_read_may(store, proxy, tmp_path):
    data = bytes(1 << 20)
    (tmp_path / "file").write_bytes(data)
    proxy.fault = 22.0
    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(store.upload, tmp_path / "file", "file"), pool.submit(store.create, "record", data)]
        wait_until(lambda: len(puts(proxy)) >= 2)
        proxy.put_faults, proxy.fault = ["hang"] * 10, None
        for call in calls:
            call.result()
    assert store.read("file") == store.read("record") == data


@pytest.mark.slow
def test_no_server_exits_over_hung_confirms_or_a_spell_of_refusals(proxy, tmp_path):
    with Cluster(tmp_path, store=proxy.url) as cluster, cluster.connect() as db, ThreadPoolExecutor() as pool:
        table = db.create_table("t", ["f"])
        proxy.head_faults = ["hang"] * 2
        wait_until(lambda: not proxy.head_faults)
        # Three processes confirm three times a second each, so this outlasts a session.
        asked = len(proxy.requests)
        wait_until(lambda: len(proxy.requests) > asked + 60)

        proxy.fault, asked = 403, len(puts(proxy))
        writing = pool.submit(table.put, "row", {"f:c": b"x"})
        wait_until(lambda: len(puts(proxy)) > asked + 3)
        proxy.fault = None
        writing.result()
        assert [daemon.starts for daemon in cluster.daemons] == [1, 1, 1]


@pytest.mark.parametrize("trouble", ["403", "no credentials"])
def test_a_daemon_that_is_refused_as_it_starts_asks_to_be_started_again(proxy, tmp_path, monkeypatch, trouble):
    if trouble == "403":
        proxy.fault = 403
    else:
        use_profiles(tmp_path, monkeypatch)
    ended = run_tabletdb("master", "--store", proxy.url, "--locks", tmp_path / "locks", "--cache", tmp_path)
    assert ended.returncode == START_AGAIN
    assert ("403" if trouble == "403" else "no AWS credentials") in ended.stderr


def test_a_large_file_goes_in_parts_and_a_throttled_one_is_resent(proxy, tmp_path):
    (tmp_path / "file").write_bytes(bytes(PART_BYTES + 1))
    proxy.put_faults = [503]
    S3Store(proxy.url).upload(tmp_path / "file", "tablets/file")
    assert ["partNumber=" in path for path in puts(proxy)] == [True] * 3


@pytest.mark.slow
@pytest.mark.parametrize("proxy", ["minio"], indirect=True)
def test_bytes_damaged_on_the_way_are_not_stored(store, proxy):
    proxy.put_faults = ["corrupt"]
    store.open_appender("logs/a/1").append(b"group")
    assert store.read("logs/a/1") == b"group"


def test_probe_refuses_a_store_that_ignores_the_condition(store, proxy):
    proxy.dropped_header = "if-none-match"
    with pytest.raises(FailedPrecondition, match="create-if-absent"):
        store.probe()


def test_a_missing_bucket_is_named_and_never_looks_empty(proxy):
    store = open_store("s3://absent/prefix")
    with pytest.raises(FailedPrecondition, match="no such bucket"):
        store.probe()
    with pytest.raises(OSError, match="no such bucket"):
        store.list("logs")


def use_profiles(tmp_path, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))


def test_aws_region_overrides_a_profiles(proxy, tmp_path, monkeypatch):
    use_profiles(tmp_path, monkeypatch)
    (tmp_path / "config").write_text(
        f"[default]\nregion=eu-west-3\naws_access_key_id={KEY}\naws_secret_access_key={KEY}\n"
    )
    open_store(proxy.url).list("")
    assert "/us-east-1/" in proxy.authorization
    monkeypatch.delenv("AWS_REGION")
    open_store(proxy.url).list("")
    assert "/eu-west-3/" in proxy.authorization


def test_credentials_that_cannot_be_renewed_are_an_outage(proxy, tmp_path, monkeypatch):
    use_profiles(tmp_path, monkeypatch)
    keys = {"Version": 1, "AccessKeyId": KEY, "SecretAccessKey": KEY, "Expiration": "2001-01-01T00:00:00Z"}
    (tmp_path / "keys").write_text(json.dumps(keys))
    (tmp_path / "config").write_text(f"[default]\ncredential_process=cat {tmp_path / 'keys'}\n")
    store = S3Store(proxy.url, retry_seconds=0.2)
    (tmp_path / "keys").unlink()
    for call in (store.confirm, store.read, store.list, store.delete, lambda path: store.create(path, b"")):
        with pytest.raises(OSError) as raised:
            call("cluster")
        assert not isinstance(raised.value, FileNotFoundError | FileExistsError)
    (tmp_path / "keys").write_text(json.dumps(keys | {"Expiration": "2999-01-01T00:00:00Z"}))
    store.create("cluster", b"x")


def test_credentials_come_from_a_profile(proxy, tmp_path, monkeypatch):
    use_profiles(tmp_path, monkeypatch)
    with pytest.raises(FailedPrecondition, match="no AWS credentials"):
        open_store(proxy.url)
    (tmp_path / "credentials").write_text(f"[work]\naws_access_key_id={KEY}\naws_secret_access_key={KEY}\n")
    monkeypatch.setenv("AWS_PROFILE", "work")
    store = open_store(proxy.url)
    store.create("cluster", b"x")
    assert store.read("cluster") == b"x"


@pytest.mark.parametrize(
    "url", ["", "gs://bucket", "s3://", "s3://127.0.0.1:9000/bucket", "hdfs:///path", "file://a/b"]
)
def test_a_bad_url_is_refused(url):
    with pytest.raises(InvalidArgument):
        open_store(url)
