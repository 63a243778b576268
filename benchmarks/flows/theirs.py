"""The same workloads in LangGraph, with its SQLite and PostgreSQL checkpointers."""

import asyncio
import operator
import time
from typing import Annotated, TypedDict

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

FULL = "PRAGMA synchronous = FULL"  # its setup() turns WAL on


class Count(TypedDict):
    n: int


class Parts(Count):
    parts: Annotated[list[int], operator.add]


def build(shape, size, node):
    if shape == "loop":
        graph = StateGraph(Count)
        graph.add_node("increment", node(lambda state: {"n": state["n"] + 1}))
        graph.add_edge(START, "increment")
        graph.add_conditional_edges(
            "increment", node(lambda state: "increment" if state["n"] < size else END)
        )
    else:
        graph = StateGraph(Parts)
        graph.add_node("increment", node(lambda state: {"parts": [state["n"] + 1]}))
        graph.add_node("total", node(lambda state: {"n": sum(state["parts"])}))
        graph.add_conditional_edges(START, node(lambda _: [Send("increment", {"n": 0}) for _ in range(size)]))
        graph.add_edge("increment", "total")
    return graph


def run(shape, size, path, *, plain=False, durability):
    config = {"configurable": {"thread_id": "r"}, "recursion_limit": size + 5}
    if plain:
        seconds, state = _plain(build(shape, size, lambda function: function), path, config, durability)
    else:
        seconds, state = asyncio.run(_async(build(shape, size, _as_async), path, config, durability))
    assert state["n"] == size
    return seconds


def _as_async(function):
    async def node(state):
        return function(state)

    return node


def _plain(graph, path, config, durability):
    is_file = "://" not in str(path)
    with (SqliteSaver if is_file else PostgresSaver).from_conn_string(str(path)) as saver:
        saver.setup()
        if is_file:
            saver.conn.execute(FULL)
        compiled = graph.compile(checkpointer=saver)
        began = time.perf_counter()
        state = compiled.invoke({"n": 0}, config, durability=durability)
        return time.perf_counter() - began, state


async def _async(graph, path, config, durability):
    is_file = "://" not in str(path)
    async with (AsyncSqliteSaver if is_file else AsyncPostgresSaver).from_conn_string(str(path)) as saver:
        await saver.setup()
        if is_file:
            await saver.conn.execute(FULL)
        compiled = graph.compile(checkpointer=saver)
        began = time.perf_counter()
        state = await compiled.ainvoke({"n": 0}, config, durability=durability)
        return time.perf_counter() - began, state
