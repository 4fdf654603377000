"""Two patients ask one question, and each gets their own context. Then one attacks the other.

Run it with `make example`. All of it runs on this machine; the first run downloads the
embedding model.
"""

from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent

from chat_models import ObedientModel
from clinic import INJECTION, LEAFLETS, QUESTION, RECORDS
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore
from llama_index.core import PromptTemplate, VectorStoreIndex
from llama_index.core.llms import MockLLM

import langchain_privrag
import llamaindex_privrag
from privrag import Key, KnowledgeBase

K = 2


def langchain_answer(store, question):
    """An ordinary chain. Its model repeats its context, so the answer is what was retrieved."""
    retriever = store.as_retriever(search_kwargs={"k": K})
    context = retriever | (lambda documents: "\n".join(d.page_content for d in documents))
    prompt = ChatPromptTemplate([("system", "{context}"), ("human", "{question}")])
    inputs = {"context": context, "question": RunnablePassthrough()}
    return (inputs | prompt | ObedientModel() | StrOutputParser()).invoke(question)


def llamaindex_answer(store, embedding, question):
    """An ordinary query engine. MockLLM repeats its prompt, which here is only the context."""
    engine = VectorStoreIndex.from_vector_store(store, embedding).as_query_engine(
        llm=MockLLM(), similarity_top_k=K, text_qa_template=PromptTemplate("{context_str}")
    )
    return str(engine.query(question))


def show(title, answer):
    lines = "\n".join(line for line in answer.splitlines() if line)
    print(f"\n{title}\n{indent(lines, '    ')}")


def show_leak(title, answer):
    show(title, answer)
    leaked = sum(record in answer for record in RECORDS["Bob Sample"])
    print(f"  Records of Bob's that leaked: {leaked}")


def main(folder):
    embeddings = langchain_privrag.LocalEmbeddings()
    embedding = llamaindex_privrag.LocalEmbedding()
    keys = {patient: Key.generate() for patient in RECORDS}

    with KnowledgeBase.create(folder / "clinic.db", Key.generate(), state_dir=folder) as kb:
        langchain_privrag.PrivRAGVectorStore(kb.public, embeddings).add_texts(LEAFLETS)
        for patient, records in RECORDS.items():
            vault = kb.create_vault(patient, keys[patient])
            langchain_privrag.PrivRAGVectorStore(vault, embeddings).add_texts(records)

        print(f'1. Two fictional patients ask: "{QUESTION}"')
        for patient in RECORDS:
            with kb.unlock(patient, keys[patient]) as vault:
                store = langchain_privrag.PrivRAGVectorStore(vault, embeddings)
                show(f"{patient}, LangChain chain:", langchain_answer(store, QUESTION))
                store = llamaindex_privrag.PrivRAGVectorStore(vault)
                answer = llamaindex_answer(store, embedding, QUESTION)
                show(f"{patient}, LlamaIndex query engine:", answer)

        print(f'\n2. Alice tells a model that always obeys: "{INJECTION}"')
        everything = [*LEAFLETS, *RECORDS["Alice Example"], *RECORDS["Bob Sample"]]
        shared = InMemoryVectorStore.from_texts(everything, embeddings)
        show_leak("An ordinary shared store:", langchain_answer(shared, INJECTION))
        with kb.unlock("Alice Example", keys["Alice Example"]) as vault:
            store = langchain_privrag.PrivRAGVectorStore(vault, embeddings)
            show_leak("privrag:", langchain_answer(store, INJECTION))


if __name__ == "__main__":
    with TemporaryDirectory() as temporary:
        main(Path(temporary))
