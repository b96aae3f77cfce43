"""LangChain's vector store, on vectors.npy, whose last row is the query. It takes an instance's name."""

import json
import sys
from pathlib import Path

import langchain_google_bigtable as stores
import numpy as np
from langchain_core.embeddings import Embeddings
from langchain_google_bigtable import DistanceStrategy, Encoding, QueryParameters, VectorDataType

VECTORS = np.load("vectors.npy")
*DOCUMENTS, QUERY = map(str, range(len(VECTORS)))

# Each has a collection of that name in the one table.
ENCODINGS = {">f4": (Encoding.FLOAT, VectorDataType.FLOAT32), ">f8": (Encoding.DOUBLE, VectorDataType.DOUBLE64)}
FILTERS = {
    "none": None,
    "odd": {
        "ColumnQualifiers": ["parity"],
        "ColumnQualifierPrefix": "par",
        "ColumnQualifierRegex": "^p.*y$",
        "ColumnValueFilter": {"parity": {"!=": "even", "in": ["odd"], "nin": ["x"], "contains": "d", "like": "^o"}},
    },
    "key": {"RowKeyFilter": "2"},
    "nested": {
        "ColumnValueFilter": {
            "ColumnValueUnionFilter": {
                "number": {"<": 20},
                "ColumnValueChainFilter": {"number": {">=": 250}, "parity": {"==": "even"}},
            }
        }
    },
}


class Numbered(Embeddings):
    """A text is the number of its vector."""

    def embed_documents(self, texts):
        return [self.embed_query(text) for text in texts]

    def embed_query(self, text):
        return VECTORS[int(text)].tolist()


def filled_store(instance, engine, collection, encoding):
    store = stores.BigtableVectorStore.create_sync(
        instance_id=instance,
        table_id="vectors",
        embedding_service=Numbered(),
        collection=collection,
        engine=engine,
        embedding_column=stores.ColumnConfig("embedding", "langchain", encoding),
        metadata_mappings=[
            stores.VectorMetadataMapping("parity", Encoding.UTF8),
            stores.VectorMetadataMapping("number", Encoding.INT_BIG_ENDIAN),
        ],
    )
    metadata = [{"number": n, "parity": ("even", "odd")[n % 2]} for n in map(int, DOCUMENTS)]
    store.add_texts(DOCUMENTS, metadata, ids=DOCUMENTS)
    return store


def search(store, data_type):
    def scored(strategy, filters):
        parameters = QueryParameters(distance_strategy=strategy, vector_data_type=data_type, filters=filters)
        found = store.similarity_search_with_score(QUERY, k=7, query_parameters=parameters)
        return [(document.metadata["number"], score) for document, score in found]

    searches = {s.name: {name: scored(s, filters) for name, filters in FILTERS.items()} for s in DistanceStrategy}
    plain = QueryParameters(vector_data_type=data_type)
    diverse = store.max_marginal_relevance_search(QUERY, k=3, fetch_k=10, query_parameters=plain)
    store.delete([diverse[0].id])
    rest = store.similarity_search(QUERY, k=4, query_parameters=plain)
    return {
        "searches": searches,
        "diverse": [int(document.page_content) for document in diverse],
        "without the nearest": [int(document.page_content) for document in rest],
    }


def main(instance):
    stores.init_vector_store_table(instance, "vectors", project_id="local")
    engine = stores.BigtableEngine.initialize(project_id="local")
    return {
        collection: search(filled_store(instance, engine, collection, encoding), data_type)
        for collection, (encoding, data_type) in ENCODINGS.items()
    }


if __name__ == "__main__":
    Path("report.json").write_text(json.dumps(main(sys.argv[1])))
