"""Tasks have neither the token nor the CA in their environment: both must come from the driver, and stay unseen."""

import os
import pickle

import pytest

from tabletdb import Credentials, PermissionDenied
from tabletdb.client.mapreduce import Endpoint, Job, JobFailed, TableInputFormat, TableOutputFormat
from tabletdb.tools.daemons.authority import issue
from tests.support.serve import Serve, run_tabletdb, wait_until


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls") / "certs"
    issue(folder, [])
    return folder


@pytest.fixture(scope="module")
def admin(certificates):
    token = (certificates / "cluster.token").read_text()
    with Serve(None, "--tls", certificates) as server:
        yield Endpoint(server.address, credentials=Credentials.resolve(token, certificates / "ca.pem"))


@pytest.fixture(scope="module")
def worker(admin, certificates):
    """With no more rights than a job needs."""
    with admin.connect() as db:
        db.create_table("secret-in", "f").put("a", {"f:q": "1"})
        db.create_table("secret-out", "f")
        token = db.create_token("worker", read=["secret-in"], write=["secret-out"])
    return Endpoint(admin.address, credentials=Credentials.resolve(token, certificates / "ca.pem"))


class Copy(Job):
    def __init__(self, address, column):
        self.input = TableInputFormat(address, "secret-in")
        self.output = TableOutputFormat(address, "secret-out", families="f")
        self.column = column

    def map(self, row):
        yield row.key, {self.column: row["f:q"]}


def written(admin):
    with admin.connect() as db:
        return db.table("secret-out").get("a")


def test_formats_take_the_drivers_environment_and_do_not_show_it(admin, worker, certificates, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TABLETDB_TOKEN", worker.credentials.token)
        patch.setenv("TABLETDB_CA", str(certificates / "ca.pem"))
        job = Copy(worker.address, "f:here")
    job.input = pickle.loads(pickle.dumps(job.input))
    job.run_in_process()
    assert written(admin)["f:here"] == b"1"
    assert worker.credentials.token not in repr([job.input, job.output, job.input.splits(), job.input.endpoint])
    with pytest.raises(PermissionDenied):
        TableInputFormat(worker, "secret-out").splits()


@pytest.mark.parametrize("bulk", [False, True])
def test_a_job_has_its_tokens_labels(admin, certificates, table_id, bulk):
    with admin.connect() as db:
        table = db.create_table(table_id, "f")
        for label in ("staff", "audit"):
            table.put(label, {"f:q": "1"}, visibility=label)
        token = db.create_token(table_id, read=[table_id], write=[table_id], labels=["staff", "eu"])
        own = Endpoint(admin.address, credentials=Credentials.resolve(token, certificates / "ca.pem"))
        job = Copy(own, "f:copy")
        job.input = TableInputFormat(own, table_id)
        job.output = TableOutputFormat(own, table_id, visibility="audit", bulk=bulk)
        with pytest.raises(JobFailed, match="do not satisfy the visibility 'audit'"):
            job.run_in_process()
        job.output = TableOutputFormat(own, table_id, visibility="staff&eu", bulk=bulk)
        job.run_in_process()
        copies = [(row.key, cell.visibility) for row in table.scan(columns="f:copy") for cell in row.cells()]
    assert copies == [(b"staff", "staff&eu")]


def test_a_streaming_split_holds_no_token(worker, certificates, tmp_path):
    (tmp_path / "token").write_text(worker.credentials.token)
    secure = ["--ca", certificates / "ca.pem", "--token-file", tmp_path / "token"]
    splits = run_tabletdb("streaming", "splits", "secret-in", "--address", worker.address, *secure).stdout
    assert worker.credentials.token not in splits
    assert run_tabletdb("streaming", "read", *secure, input=splits).stdout == "a\tf:q\t1\n"


@pytest.fixture
def secure_source(spark, server, worker):
    from tabletdb.client.spark import register

    register(spark, worker)
    yield
    register(spark, server.address)


@pytest.mark.slow
def test_spark_shows_no_token(spark, spark_files, admin, worker, secure_source):
    assert "TABLETDB_TOKEN" not in os.environ
    frame = spark.read.format("tabletdb").schema("key string, `f:q` string").load("secret-in")
    frame.toDF("key", "f:frame").write.format("tabletdb").mode("append").save("secret-out")
    Copy(worker, "f:job").run(spark)
    assert [written(admin)[column] for column in ("f:frame", "f:job")] == [b"1", b"1"]
    with pytest.raises(JobFailed, match="the-last-failure") as failure:
        Copy(worker, "the-last-failure:q").run(spark)

    def logs():
        paths = [*spark_files.rglob("events_*"), *spark_files.rglob("std*")]
        return b"".join(path.read_bytes() for path in paths).decode(errors="replace")

    wait_until(lambda: "the-last-failure" in logs())
    assert "BatchScan tabletdb" in logs()
    assert list(spark_files.rglob("stderr"))
    assert worker.credentials.token not in logs() + str(failure.value.__cause__)
