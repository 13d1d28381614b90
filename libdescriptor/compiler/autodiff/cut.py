"""The choice between storing and recomputing, as a minimum cut."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from libdescriptor.compiler.ir.nodes import Value

_NEVER = 2**30
_SOURCE, _SINK = 0, 1


@contextmanager
def loading_solver() -> Iterator[None]:
    """SciPy's import is a fifth of a first compile, so it goes on while this thread waits for clang."""
    loader = threading.Thread(target=importlib.import_module, args=["scipy.sparse.csgraph"])
    loader.start()
    try:
        yield
    finally:
        loader.join()


def cheapest_cut(
    needed: list[Value],
    recipe: Callable[[Value], tuple[int, list[Value]] | None],
    store_cost: Callable[[Value], int],
) -> tuple[set[Value], set[Value]]:
    """The values to store and those to recompute, so that all `needed` are had at the least cost.

    `recipe` gives the cost and the ingredients of recomputing a value, if that can be done.
    Each value is two nodes, "is recomputed" and "is available", and the sink's side means yes.
    """
    nodes: dict[Value, int] = {}
    recipes = {}
    pending = needed[:]
    while pending:
        value = pending.pop()
        if value not in nodes:
            nodes[value] = 2 + 2 * len(nodes)
            recipes[value] = recipe(value) or (_NEVER, [])
            pending += recipes[value][1]
    if not nodes:
        return set(), set()
    from scipy.sparse import csr_matrix
    from scipy.sparse.csgraph import breadth_first_order, maximum_flow

    edges = {(nodes[value] + 1, _SINK): _NEVER for value in needed}
    for value, node in nodes.items():
        cost, ingredients = recipes[value]
        edges[_SOURCE, node] = cost
        edges[node, node + 1] = store_cost(value)
        edges.update({(nodes[x] + 1, node): _NEVER for x in ingredients})
    size = 2 + 2 * len(nodes)
    rows, columns = np.array(list(edges), dtype=np.int32).T
    graph = csr_matrix((np.array(list(edges.values()), dtype=np.int32), (rows, columns)), shape=(size, size))
    residual = (graph - maximum_flow(graph, _SOURCE, _SINK).flow) > 0
    chosen = set(breadth_first_order(residual.T, _SINK, return_predecessors=False).tolist())
    stored, recomputed = set(), set()
    pending = needed[:]
    while pending:
        value = pending.pop()
        if nodes[value] not in chosen:
            stored.add(value)
        elif value not in recomputed:
            recomputed.add(value)
            pending += recipes[value][1]
    return stored, recomputed
