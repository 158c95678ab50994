"""Runs flows on two Ray nodes, and kills one of them. test_flow_ray.py starts this."""

import time

import numpy as np
import ray
from ray.cluster_utils import Cluster
from small_models import assert_close, mlp, mlp_answer, normal

import ingot
from ingot.flow import Flow, Graph


def rows(seed):
    yield from (normal(1, 24, seed=seed + i) for i in range(2))


def located(outputs):
    time.sleep(0.01)
    if np.isnan(outputs["y"]).any():
        raise ValueError("not a number")
    return outputs["y"], ray.get_runtime_context().get_node_id()


cluster = Cluster()
options = {"node_ip_address": "127.0.0.1", "num_cpus": 1}
cluster.add_node(**options, include_dashboard=False)
doomed = cluster.add_node(**options)
ray.init(address=cluster.address, _node_ip_address="127.0.0.1")

graph = Graph()
x = graph.add(
    lambda seed: rows(seed) if seed else [np.full((1, 24), np.nan, np.float32)],
    graph.input(),
    emits=True,
    processes=True,
)
y = graph.add(ingot.load(mlp(), threads=1), x, replicas=2, batch=4)
graph.output(graph.add(located, y, replicas=2))

nodes = set()
is_killed = False
with Flow(graph, capacity=8, ray=True) as flow:
    failure = flow.submit(0).result().error
    assert (failure.stage, str(failure.__cause__)) == ("located", "not a number")
    answered_since = 0
    for seed, result in enumerate(flow.map(range(1, 100_000), errors=True), 1):
        if isinstance(result, ingot.Error):
            # Only an item that had begun to emit cannot be tried again.
            assert (is_killed, result.request, result.stage) == (True, seed, "lambda")
            continue
        for (answer, node), row in zip(result, rows(seed), strict=True):
            assert_close(answer, mlp_answer(row))
            nodes.add(node)
        if len(nodes) == 2 and not is_killed:
            cluster.remove_node(doomed, allow_graceful=False)
            is_killed = True
        answered_since += is_killed
        if answered_since == 100:
            break
assert is_killed
assert flow.stats()["located"].restarts >= 1
print("passed")
