"""`torch.compile(backend="steppe")`: Dynamo's graphs go through `jit` like any function."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from steppe.torch._compiled import jit


def _take_sizes_from_tensors(graph: Any) -> list[bool]:
    """Dynamo passes each symbolic size as an int, and `jit` would compile for each value of it.
    Gives, for each argument, whether the graph still takes it.
    """
    inputs = graph.find_nodes(op="placeholder")
    examples = {node: node.meta.get("example_value") for node in inputs}
    axes = {
        str(size): (node, axis)
        for node, example in examples.items()
        if isinstance(example, torch.Tensor)
        for axis, size in enumerate(example.shape)
    }
    known = [
        n for n, size in examples.items() if isinstance(size, torch.SymInt) and str(size) in axes
    ]
    first = next(node for node in graph.nodes if node.op != "placeholder")
    with graph.inserting_before(first):
        sizes = [graph.call_method("size", axes[str(examples[node])]) for node in known]
    for node, size in zip(known, sizes):
        node.replace_all_uses_with(size)
        graph.erase_node(node)
    return [node not in known for node in inputs]


def backend(module: Any, examples: Sequence[Any], **_: Any) -> Callable[..., Any]:
    graph = torch.fx.Graph()
    graph.output(graph.graph_copy(module.graph, {}))
    is_taken = _take_sizes_from_tensors(graph)
    compiled = jit(torch.fx.GraphModule(module, graph).forward)

    def run(*args: Any) -> Any:
        return compiled(*(argument for argument, taken in zip(args, is_taken) if taken))

    return run
