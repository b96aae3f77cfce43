import json

import numpy as np
import pytest

from tests.applications import installs

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]


def contents(table):
    return {row.key: dict(row) for row in table.scan()}


def test_langchain_keeps_chats_bytes_and_documents(run, stored):
    report = run(installs.python("langchain", "langchain_stores.py"))

    said = [["human", "Où est le café ?"], ["ai", "À gauche"], ["human", "Merci"]]
    assert report["chat"] == {"ann": said, "bob": ["Forget this"], "bob, cleared": []}
    messages = [json.loads(row["langchain:history"]) for row in stored.table("chat").scan()]
    assert [[message["type"], message["content"]] for message in messages] == said

    assert report["byte_store"] == {"values": [bytes(range(256)).hex(), None, b"new".hex()], "keys": ["a/1", "a/2"]}
    values = {b"a/1": b"new", b"a/2": bytes(range(256)), b"b/1": b"other"}
    assert contents(stored.table("bytes")) == {key: {"kv:val": value} for key, value in values.items()}

    pages = [[f"Seite {n}", {"rowkey": f"p{n}", "page": n, "tags": ["de"]}] for n in (1, 3)]
    assert report["documents"] == {"all": pages, "filtered": pages[1:]}
    assert contents(stored.table("documents")) == {
        b"p%d" % n: {"langchain:content": b"Seite %d" % n, "meta:page": bytes([n]), "meta:rest": b'{"tags": ["de"]}'}
        for n in (1, 3)
    }


# Of the filters in langchain_vectors.py, the documents that each passes.
PASSES = {
    "none": lambda n: True,
    "odd": lambda n: n % 2,
    "key": lambda n: str(n).startswith("2"),
    "nested": lambda n: n < 20 or (n >= 250 and n % 2 == 0),
}


def test_langchain_finds_the_neighbours_that_numpy_computes(run, stored, tmp_path):
    vectors = np.random.default_rng(0).normal(size=(301, 768)).astype(np.float32).astype(float)
    np.save(tmp_path / "vectors.npy", vectors)
    documents, query = vectors[:-1], vectors[-1]
    distances = {
        "EUCLIDEAN": np.linalg.norm(documents - query, axis=1),
        "COSINE": 1 - documents @ query / np.linalg.norm(documents, axis=1) / np.linalg.norm(query),
    }

    report = run(installs.python("langchain", "langchain_vectors.py"))

    assert sorted(report) == [">f4", ">f8"]
    ranked = np.argsort(distances["COSINE"]).tolist()
    for encoding, found in report.items():
        for strategy, exact in distances.items():
            for name, passes in PASSES.items():
                nearest = [n for n in np.argsort(exact).tolist() if passes(n)][:7]
                numbers, scores = zip(*found["searches"][strategy][name], strict=True)
                assert list(numbers) == nearest, (encoding, strategy, name)
                np.testing.assert_allclose(scores, exact[nearest], rtol=1e-9)
        assert found["diverse"][0] == ranked[0] and len(set(found["diverse"]) & set(ranked[:10])) == 3
        assert found["without the nearest"] == ranked[1:5]
        rows = stored.table("vectors").scan(prefix=f"{encoding}:")
        embeddings = {int(row["langchain:content"]): row["langchain:embedding"] for row in rows}
        assert embeddings == {n: documents[n].astype(encoding).tobytes() for n in ranked[1:]}
