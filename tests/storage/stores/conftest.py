import pytest

from tabletdb.storage.stores.urls import open_store


@pytest.fixture(
    params=[
        "directory",
        "moto",
        pytest.param("minio", marks=pytest.mark.slow),
        pytest.param("hdfs", marks=pytest.mark.slow),
    ]
)
def url(request, tmp_path_factory, monkeypatch):
    if request.param == "directory":
        return str(tmp_path_factory.mktemp("store"))
    service = request.getfixturevalue(request.param)
    for name, value in service.client_environment.items():
        monkeypatch.setenv(name, value)
    return service.new_url()


@pytest.fixture
def store(url):
    return open_store(url)
