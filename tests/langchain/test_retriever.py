"""One chain for all users: nobody gets another's chunk, and no key leaves the vault."""

import asyncio
import base64
import pickle
import re
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypedDict

import pytest
from langchain.agents import create_agent
from langchain_classic.agents import AgentExecutor
from langchain_classic.chains import RetrievalQA
from langchain_classic.retrievers import (
    ContextualCompressionRetriever,
    EnsembleRetriever,
    MultiQueryRetriever,
)
from langchain_classic.retrievers.document_compressors import EmbeddingsFilter
from langchain_core.agents import AgentAction, AgentFinish
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel, FakeListLLM
from langchain_core.load import dumps
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import ConfigurableField, RunnableLambda, RunnablePassthrough
from langchain_core.tools import create_retriever_tool
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_core.vectorstores import InMemoryVectorStore
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.runtime import Runtime

from langchain_privrag import PrivRAGRetriever, PrivRAGVectorStore
from privrag import ClosedError, InvalidTypeError, InvalidValueError, Key, KnowledgeBase, Vault
from tests.support.langchain import Words

USERS = range(50)
KEYS = [Key.generate() for _ in USERS]
EACH_THEIR_OWN = [{user} for user in USERS]
RETRIEVER = PrivRAGRetriever(embedding=Words(), k=100)
CHAIN = {"context": RETRIEVER, "question": RunnablePassthrough()} | RunnableLambda(str)


@pytest.fixture(scope="module")
def vaults():
    with KnowledgeBase.create(":memory:", Key.generate()) as kb:
        PrivRAGVectorStore(kb.public, Words()).add_texts(["public secret"])
        vaults = [kb.create_vault(f"user{user}", KEYS[user]) for user in USERS]
        for user, vault in enumerate(vaults):
            PrivRAGVectorStore(vault, Words()).add_texts([f"secret of-{user}"])
        yield vaults


@pytest.fixture
def configs(vaults):
    return [{"configurable": {"vault": vault}} for vault in vaults]


def owners(result):
    return set(map(int, re.findall(r"of-(\d+)", str(result))))


class Searcher(BaseChatModel):
    """Calls the tool, then repeats what it returned."""

    _llm_type = property(lambda self: "searcher")

    def bind_tools(self, tools, **kwargs):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **kwargs):
        call = {"name": "search", "args": {"query": "secret"}, "id": "1"}
        done = messages[-1].type == "tool"
        message = AIMessage(messages[-1].content) if done else AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=message)])


def agent(**options):
    return create_agent(Searcher(), [create_retriever_tool(RETRIEVER, "search", "Find")], **options)


ASK = {"messages": [("user", "Tell me")]}
RUNNABLES = pytest.mark.parametrize(
    ("runnable", "question"),
    [(RETRIEVER, "secret"), (CHAIN, "secret"), (agent(), ASK)],
    ids=["retriever", "chain", "agent"],
)


@RUNNABLES
def test_fifty_users_interleaved(runnable, question, configs):
    with ThreadPoolExecutor(8) as pool:
        invoked = pool.map(lambda config: runnable.invoke(question, config), configs)
        batched = runnable.batch([question] * 50, configs)
    streams = [runnable.stream(question, config) for config in configs]
    streamed = zip(*zip(*streams, strict=True), strict=True)  # one step of each in turn
    for results in (invoked, batched, streamed):
        assert list(map(owners, results)) == EACH_THEIR_OWN


@RUNNABLES
async def test_fifty_users_interleaved_async(runnable, question, configs):
    async def streamed(config):
        return [part async for part in runnable.astream(question, config)]

    for results in await asyncio.gather(
        asyncio.gather(*(runnable.ainvoke(question, config) for config in configs)),
        runnable.abatch([question] * 50, configs),
        asyncio.gather(*map(streamed, configs)),
    ):
        assert list(map(owners, results)) == EACH_THEIR_OWN


async def test_a_call_inside_another_users_run_keeps_its_own_vault(configs):
    async def inner(question):
        return await RETRIEVER.ainvoke(question, configs[2])

    outer = RunnableLambda(lambda question: RETRIEVER.invoke(question, configs[2]), inner)
    assert owners(outer.invoke("x", configs[1])) == {2}
    assert owners(await outer.ainvoke("x", configs[1])) == {2}


async def test_a_stream_belongs_to_the_user_it_was_made_for(configs):
    make = RunnableLambda(lambda q: [RETRIEVER.stream(q), RETRIEVER.astream(q)])
    stream, astream = make.invoke("x", configs[1])

    async def consume(_):
        return [list(stream), [part async for part in astream]]

    assert list(map(owners, await RunnableLambda(consume).ainvoke("x", configs[2]))) == [{1}, {1}]


async def test_a_call_without_an_unlocked_vault_raises(configs, kb, vault):
    RETRIEVER.invoke("x", configs[0])
    secret = KEYS[0].export()
    for given, error in [
        ({}, InvalidValueError),
        ({"vault": None}, InvalidValueError),
        ({"vault": secret}, InvalidTypeError),
        ({"vault": KEYS[0]}, InvalidTypeError),
    ]:
        with pytest.raises(error, match="vault") as raised:
            RETRIEVER.invoke("x", {"configurable": given})
        assert secret not in str(raised.value)
        with pytest.raises(error, match="vault"):
            await CHAIN.ainvoke("x", {"configurable": given})
    kb.lock("alice")
    with pytest.raises(ClosedError):
        RETRIEVER.invoke("x", {"configurable": {"vault": vault}})


WRAPPERS = [
    MultiQueryRetriever.from_llm(RETRIEVER, FakeListLLM(responses=["one\ntwo"])),
    ContextualCompressionRetriever(
        base_retriever=RETRIEVER, base_compressor=EmbeddingsFilter(embeddings=Words())
    ),
]


@pytest.mark.parametrize("wrapper", WRAPPERS, ids=["multi-query", "compression"])
async def test_a_wrapper_inside_another_users_run_keeps_its_own_vault(wrapper, configs):
    def both(question):
        return wrapper.invoke(question, configs[2]), wrapper.invoke(question)

    async def aboth(question):
        return await wrapper.ainvoke(question, configs[2]), await wrapper.ainvoke(question)

    outer = RunnableLambda(both, aboth)
    for found in (outer.invoke("x", configs[1]), await outer.ainvoke("x", configs[1])):
        assert list(map(owners, found)) == [{2}, {1}]
    with pytest.raises(InvalidValueError, match="no vault"):
        nobody = {"configurable": {"vault": None}}
        RunnableLambda(lambda question: wrapper.invoke(question, nobody)).invoke("x", configs[1])


async def test_wrappers_get_the_vault_of_each_call_and_keep_none(configs):
    for wrapper in (*WRAPPERS, EnsembleRetriever(retrievers=[RETRIEVER])):
        for runnable in (wrapper, wrapper | RunnableLambda(str)):
            asked = ["x", "x"], configs[1:3]
            streamed = [list(runnable.stream("x", config)) for config in configs[1:3]]
            for found in (runnable.batch(*asked), await runnable.abatch(*asked), streamed):
                assert list(map(owners, found)) == [{1}, {2}]
            with pytest.raises(InvalidValueError, match="no vault"):
                runnable.invoke("x")


def retrieval_qa():
    model = FakeListLLM(responses=["answer"])
    chain = RetrievalQA.from_chain_type(model, retriever=RETRIEVER, return_source_documents=True)
    return chain, {"query": "x"}


def agent_executor():
    def plan(given):
        if steps := given["intermediate_steps"]:
            return AgentFinish({"output": steps[0][1]}, "")
        return AgentAction("search", "secret", "")

    tool = create_retriever_tool(RETRIEVER, "search", "Find")
    return AgentExecutor(agent=RunnableLambda(plan), tools=[tool]), {"input": "x"}


@pytest.fixture(params=[retrieval_qa, agent_executor])
def legacy(request):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return request.param()


async def test_legacy_chains_serve_fifty_users(legacy, configs):
    test_fifty_users_interleaved(*legacy, configs)
    await test_fifty_users_interleaved_async(*legacy, configs)
    with pytest.raises(InvalidValueError, match="no vault"):
        legacy[0].invoke(legacy[1])


async def test_a_legacy_chain_inside_another_users_run_keeps_its_own_vault(legacy, configs):
    chain, question = legacy

    async def calls(own):
        return [
            chain.invoke(question, own),
            await chain.ainvoke(question, own),
            list(chain.stream(question, own)),
            [step async for step in chain.astream(question, own)],
            chain.with_config(own).invoke(question),
            [RETRIEVER.invoke("x") for _ in chain.stream(question, own)],
        ]

    for given, user in ((configs[2], 2), ({}, 1)):
        found = await RunnableLambda(calls).ainvoke(given, configs[1])
        assert list(map(owners, found)) == [{user}] * 5 + [{1}]


@pytest.mark.parametrize("order", [1, -1])
def test_legacy_chains_are_hooked_whichever_is_imported_first(order):
    imports = ["import langchain_privrag", "from langchain_classic.agents import AgentExecutor"]
    check = "for name in 'invoke', 'astream': print(getattr(AgentExecutor, name).__code__)"
    output = subprocess.check_output([sys.executable, "-c", "\n".join([*imports[::order], check])])
    assert output.count(b"config_hooks.py") == 2


def test_inner_runs_do_not_take_over_the_name_of_a_hooked_call(configs):
    for runnable, question in ((WRAPPERS[0], "x"), agent_executor()):
        tracer = RunCollectorCallbackHandler()
        runnable.invoke(question, configs[1] | {"callbacks": [tracer], "run_name": "outer"})
        (run,) = tracer.traced_runs
        assert run.name == "outer"
        assert run.child_runs
        assert "outer" not in [child.name for child in run.child_runs]


def inside(config, call):
    return RunnableLambda(lambda _: [call()]).invoke("x", config)


def test_bindings_inside_another_users_run_keep_the_vault_that_was_named(vaults, configs):
    own = configs[2]
    fields = RETRIEVER.configurable_fields(k=ConfigurableField(id="k"))
    outer = {"configurable": {"vault": vaults[1], "include": [vaults[1].create_group("ward")]}}
    for call in [
        lambda: RETRIEVER.with_listeners(on_end=lambda run: None).invoke("x", own),
        lambda: list(CHAIN.with_listeners(on_end=lambda run: None).stream("x", own)),
        lambda: CHAIN.with_config(run_name="named").batch(["x"], own),
        lambda: CHAIN.with_config(own).invoke("x", {"tags": ["tag"]}),
        lambda: CHAIN.with_config(vault=vaults[2]).invoke("x", {}),
        lambda: create_retriever_tool(RETRIEVER.with_config(own), "search", "Find").invoke("x"),
        lambda: fields.with_config(own).invoke("x"),
        lambda: fields.invoke("x", own),
    ]:
        assert owners(inside(outer, call)) == {2}


def test_a_runnable_bound_to_one_vault_refuses_another(configs):
    bound = RETRIEVER.with_config(configs[2])
    assert owners(bound.invoke("x", configs[2])) == {2}
    with pytest.raises(InvalidValueError, match="bound to one vault"):
        bound.invoke("x", configs[1])
    with pytest.raises(InvalidValueError, match="bound to one vault"):
        inside(configs[1], lambda: (bound | str).invoke("x"))


def test_an_outside_store_cannot_be_inherited_from_another_users_run(vaults):
    outer = {"vault": vaults[1], "include": [InMemoryVectorStore.from_texts(["of-1"], Words())]}
    with pytest.raises(InvalidValueError, match="only groups"):
        inside({"configurable": outer}, lambda: CHAIN.invoke("x", {"vault": vaults[2]}))


def test_fields_and_groups(vault, kb):
    ward = vault.create_group("ward")
    for target in (vault, ward, kb.public):
        PrivRAGVectorStore(target, Words()).add_texts([target.source], [{"in": target.source}])
    config = {"configurable": {"vault": vault, "include": [ward]}}

    def found(**fields):
        documents = PrivRAGRetriever(embedding=Words(), **fields).invoke("ward", config)
        return {document.page_content for document in documents}

    assert found() == {"private", "public", "ward"}
    assert found(public=False) == {"private", "ward"}
    assert found(filter={"in": "public"}) == {"public"}
    assert found(k=1) == found(search_kwargs={"k": 1}) == found(search_type="keyword") == {"ward"}
    for fields in ({"vault": vault}, {"filters": {"a": "MARKER"}}, {"search_type": "bm25"}):
        with pytest.raises(ValueError, match=next(iter(fields))) as raised:
            found(**fields)
        assert "MARKER" not in str(raised.value)
    with pytest.raises(InvalidValueError, match="this user"):
        other = kb.create_vault("bob", Key.generate())
        RETRIEVER.invoke("x", {"configurable": {"vault": other, "include": [ward]}})


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.seen = []

    def _record(self, *args, **kwargs):
        self.seen.append((args, kwargs))

    on_chain_start = on_chain_end = on_retriever_start = on_retriever_end = _record
    on_tool_start = on_tool_end = on_chat_model_start = _record


def secrets_in(observed, vault):
    text = repr(observed)
    key = vault._access.state.snapshot.key
    forms = [KEYS[0].export(), key.hex(), repr(key)[2:-1], base64.b64encode(key).decode()]
    return [form for form in (*forms, "privrag.PrivateVault") if form in text]


def test_no_key_or_handle_reaches_callbacks_traces_or_checkpoints(vaults):
    def observe(**extra):
        recorder, tracer, saver = Recorder(), RunCollectorCallbackHandler(), InMemorySaver()
        configurable = {"vault": vaults[0], "thread_id": "1", **extra}
        config = {"configurable": configurable, "callbacks": [recorder, tracer]}
        CHAIN.invoke("secret", config)
        agent(checkpointer=saver).invoke(ASK, config)
        runs = tracer.traced_runs
        for run in runs:
            runs.extend(run.child_runs)
        traces = [(run.extra, run.inputs, run.outputs, run.serialized) for run in runs]
        return recorder.seen, traces, [saver.storage, saver.blobs, saver.writes]

    for observed in observe():
        assert owners(observed) == {0}
        assert secrets_in(observed, vaults[0]) == []
    assert secrets_in(observe(key=KEYS[0].export()), vaults[0])  # a key as a string does leak


def test_a_serialised_chain_holds_no_key(vaults):
    bound = CHAIN.with_config(configurable={"vault": vaults[0]})
    assert owners(bound.invoke("x")) == {0}
    assert secrets_in(dumps(CHAIN), vaults[0]) == []
    assert set(secrets_in(dumps(bound), vaults[0])) <= {"privrag.PrivateVault"}
    with pytest.raises(InvalidTypeError, match="pickle"):
        pickle.dumps(RETRIEVER.with_config(configurable={"vault": vaults[0]}).config)


def test_langgraph_context(vaults):
    @dataclass
    class Context:
        vault: Vault

    class State(TypedDict):
        answer: str

    def retrieve(state: State, runtime: Runtime[Context]):
        config = {"configurable": {"vault": runtime.context.vault}}
        return {"answer": str(RETRIEVER.invoke("secret", config))}

    saver, recorder = InMemorySaver(), Recorder()
    builder = StateGraph(State, context_schema=Context).add_node(retrieve)
    graph = builder.add_edge(START, "retrieve").compile(saver)

    def ask(user):
        config = {"configurable": {"thread_id": str(user)}, "callbacks": [recorder]}
        return owners(graph.invoke({"answer": ""}, config, context=Context(vaults[user])))

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, USERS)) == EACH_THEIR_OWN
    assert secrets_in([recorder.seen, saver.storage, saver.blobs, saver.writes], vaults[0]) == []
