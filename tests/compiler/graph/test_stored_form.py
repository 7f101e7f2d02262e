"""A graph that is stored and loaded gives the same network."""

import json
import random
from hashlib import sha256

import numpy as np
import pytest

from compiler.errors import ModelError
from compiler.frontend import computation_key, parse
from compiler.graph import Graph, constant, given, plan
from compiler.graph.operators.products import matmul
from compiler.graph.operators.reductions import cumsum
from compiler.graph.operators.views import transpose
from compiler.graph.stored_form import dumps, loads
from compiler.ir.dtypes import DType
from compiler.onnx import read_model, translate
from tests.models.rules import RULES, random_graph

VERSION_1 = {
    "version": 1,
    "tensors": [
        {"dtype": "f32", "shape": [2, 3]},
        {"dtype": "f32", "shape": [3], "weights": "w"},
        {
            "definition": "def stage(X0: f32[2, 3], X1: f32[3]):\n    Y[i00:2] = sum[r0:3](X0[i00, r0] * X1[r0])\n"
            "    return Y\n",
            "sources": [0, 1],
            "order": [0],
            "is_stored": False,
            "origins": [],
        },
        {
            "definition": "def stage(X0: f32[2]):\n    Y[i00:2] = X0[i00]\n    return Y\n",
            "sources": [2],
            "order": [0],
            "is_stored": True,
            "origins": [],
        },
        {
            "definition": "def stage(X0: f32[2]):\n    Y: f32[2]\n    Y = extern.cumsum(X0)\n    return Y\n",
            "sources": [3],
            "order": [0],
            "is_stored": False,
            "origins": [],
        },
        {
            "definition": "def stage(X0: f32[2]):\n    Y[i00:2] = X0[i00]\n    return Y\n",
            "sources": [4],
            "order": [0],
            "is_stored": False,
            "origins": [],
        },
    ],
    "inputs": [['"é\n', 0]],
    "outputs": [["y", 5]],
}
WEIGHTS = {"w": np.float32([1, 2, 3]).tobytes()}


def summary(graph):
    network = plan(graph, "net")
    keys = {name: computation_key(parse(text, {})) for name, text in network.definitions.items()}
    return network.inputs, network.outputs, keys, network.calls, network.index_limits, b"".join(network.weight_chunks())


def round_trip(graph):
    kept = {}

    def store(array):
        reference = sha256(array.tobytes()).hexdigest()
        kept[reference] = array.tobytes()
        return reference

    return loads(dumps(graph, store), kept.__getitem__)


def test_random_graphs_over_every_operator_survive_a_round_trip():
    for seed, first in enumerate(RULES):
        drawn = random_graph(random.Random(seed), first=first)
        model = drawn.finished()
        if any(node.op_type == "Scan" for node in model.graph.node):
            continue  # only PyTorch's graphs are stored. A loaded Scan would run its loop once for each result
        graph = translate(read_model(model.SerializeToString()), drawn.params)
        assert summary(round_trip(graph)) == summary(graph), seed


def test_version_1_stays_as_it_is():
    x = given(DType.f32, (2, 3))
    graph = Graph({'"é\n': x}, {"y": transpose(cumsum(matmul(x, constant([1, 2, 3], DType.f32)), 0), [0])})
    assert json.loads(dumps(graph, lambda _: "w")) == VERSION_1
    loaded = loads(json.dumps(VERSION_1), WEIGHTS.__getitem__)
    assert summary(loaded) == summary(graph)
    assert np.shares_memory(plan(loaded, "net").weights[0], np.frombuffer(WEIGHTS["w"], "u1"))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 3', "stored as version 3"),
        ('"weights": "w"', '"weights": "v"', "KeyError: 'v'"),
        (', "weights": "w"', "", "each input must be named once"),
        ('"shape": [3]', '"shape": [4]', "cannot reshape"),
        ('"shape": [2, 3]', '"shape": [2, -3]', "not a shape"),
        ('"sources": [0, 1]', '"sources": [1, 0]', "sources do not fit"),
        ('"sources": [2]', '"sources": [3]', "KeyError: 3"),
        ('"order": [0]', '"order": [1]', "not an order"),
        ("X1[r0]", "X1[r0 + 1]", "may read outside"),
        ("Y[i00:2] = sum", "Y[i00:0] = sum", "an empty tensor"),
        ("* X1[r0])", "* X1[r0]) + max[r0:2](X1[r0])", "share the name"),
        ("i00", "j", "axes must be called"),
        ("}", "", "JSONDecodeError"),
    ],
)
def test_a_damaged_graph_is_refused_with_the_cause(old, new, cause):
    with pytest.raises(ModelError, match=cause):
        loads(json.dumps(VERSION_1).replace(old, new), WEIGHTS.__getitem__)


def test_an_operators_name_cannot_become_code():
    text = json.dumps(VERSION_1).replace('"origins": []', '"origins": ["*/ é\\n(): #"]')
    assert all(name.isidentifier() for name in summary(loads(text, WEIGHTS.__getitem__))[2])
