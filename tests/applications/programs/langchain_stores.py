"""LangChain's chat history, byte store, saver and loader. It takes an instance's name."""

import json
import sys
from pathlib import Path

import langchain_google_bigtable as stores
from google.cloud import bigtable
from google.cloud.bigtable.row_filters import RowKeyRegexFilter
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage


def chat(instance, client):
    stores.init_chat_history_table(instance, "chat", client)
    ann, bob = (stores.BigtableChatMessageHistory(instance, "chat", user, client) for user in ("ann é.1", "bob"))
    ann.add_user_message("Où est le café ?")
    bob.add_user_message("Forget this")
    ann.add_messages([AIMessage("À gauche"), HumanMessage("Merci")])
    before = [message.content for message in bob.messages]
    bob.clear()
    return {"ann": [[m.type, m.content] for m in ann.messages], "bob": before, "bob, cleared": bob.messages}


def byte_store(instance, client):
    stores.init_key_value_store_table(instance, "bytes", client=client)
    store = stores.BigtableByteStore.create_sync(instance, "bytes", project_id="local")
    store.mset([("a/1", b"old"), ("a/2", bytes(range(256))), ("a/3", b"doomed"), ("b/1", b"other")])
    store.mset([("a/1", b"new")])
    store.mdelete(["a/3"])
    values = store.mget(["a/2", "a/3", "a/1"])
    return {"values": [value and value.hex() for value in values], "keys": list(store.yield_keys(prefix="a/"))}


def documents(instance, client):
    layout = {
        "client": client,
        "metadata_mappings": [stores.MetadataMapping("meta", "page", "page", stores.Encoding.INT_BIG_ENDIAN)],
        "metadata_as_json_column_family": "meta",
    }
    stores.init_document_table(instance, "documents", **layout)
    layout["metadata_as_json_column_name"] = "rest"
    saver = stores.BigtableSaver(instance, "documents", **layout)
    pages = [Document(f"Seite {n}", metadata={"rowkey": f"p{n}", "page": n, "tags": ["de"]}) for n in (1, 2, 3)]
    saver.add_documents(pages)
    saver.delete([pages[1]])

    def load(**selection):
        loaded = stores.BigtableLoader(instance, "documents", **layout, **selection).load()
        return [[document.page_content, document.metadata] for document in loaded]

    return {"all": load(), "filtered": load(filter=RowKeyRegexFilter(b".*[23]"))}


if __name__ == "__main__":
    client = bigtable.Client(project="local", admin=True)
    report = {store.__name__: store(sys.argv[1], client) for store in (chat, byte_store, documents)}
    Path("report.json").write_text(json.dumps(report))
