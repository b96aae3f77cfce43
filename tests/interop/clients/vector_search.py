"""LangChain's vector store on Bigtable, checked against NumPy. It takes an instance's name."""

import sys

import numpy as np
from langchain_core.embeddings import Embeddings
from langchain_google_bigtable import (
    BigtableEngine,
    BigtableVectorStore,
    DistanceStrategy,
    Encoding,
    QueryParameters,
    VectorMetadataMapping,
    init_vector_store_table,
)

DOCUMENTS, NEIGHBOURS = 300, 7
VECTORS = np.random.default_rng(0).normal(size=(DOCUMENTS + 3, 768)).astype(np.float32)


class Numbered(Embeddings):
    """A text is the number of its vector."""

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        return VECTORS[int(text)].tolist()


def distances(strategy, query):
    stored, query = VECTORS[:DOCUMENTS].astype(float), VECTORS[query].astype(float)
    if strategy is DistanceStrategy.EUCLIDEAN:
        return np.linalg.norm(stored - query, axis=1)
    return 1 - stored @ query / np.linalg.norm(stored, axis=1) / np.linalg.norm(query)


def main(instance):
    init_vector_store_table(instance, "vectors", project_id="local")
    store = BigtableVectorStore.create_sync(
        instance_id=instance,
        table_id="vectors",
        embedding_service=Numbered(),
        collection="all",
        engine=BigtableEngine.initialize(project_id="local"),
        metadata_mappings=[VectorMetadataMapping("parity", Encoding.UTF8)],
    )
    parities = [("even", "odd")[number % 2] for number in range(DOCUMENTS)]
    store.add_texts([str(number) for number in range(DOCUMENTS)], [{"parity": parity} for parity in parities])
    only_odd = {
        "ColumnQualifiers": ["parity"],
        "ColumnQualifierPrefix": "par",
        "ColumnQualifierRegex": "^p.*y$",
        "ColumnValueFilter": {"parity": {"!=": "even", "in": ["odd"], "nin": ["x"], "contains": "d", "like": "^o"}},
    }
    searches = 0
    for strategy in (DistanceStrategy.COSINE, DistanceStrategy.EUCLIDEAN):
        for query in range(DOCUMENTS, len(VECTORS)):
            exact = distances(strategy, query)
            for filters in (None, only_odd):
                nearest = [n for n in np.argsort(exact) if not filters or parities[n] == "odd"][:NEIGHBOURS]
                options = {
                    "k": NEIGHBOURS,
                    "query_parameters": QueryParameters(distance_strategy=strategy, filters=filters),
                }
                found = store.similarity_search(str(query), **options)
                assert [int(document.page_content) for document in found] == nearest, (found, nearest)
                scores = [score for _, score in store.similarity_search_with_score(str(query), **options)]
                np.testing.assert_allclose(scores, exact[nearest], rtol=1e-9)
                searches += 1
    print(f"{searches} searches agree")


if __name__ == "__main__":
    main(sys.argv[1])
