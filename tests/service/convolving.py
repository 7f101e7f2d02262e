"""A model for which the cost model's first choice is Winograd."""

from tests.compiler.onnx.building import written

SHAPE = (1, 32, 24, 24)


def convolving_model():
    graph = "net (float[1, 32, 24, 24] x) => (float[1, 32, 24, 24] y) { y = Conv<pads = [1, 1, 1, 1]>(x, filters) }"
    return written(graph, filters=(32, 32, 3, 3)).SerializeToString()
