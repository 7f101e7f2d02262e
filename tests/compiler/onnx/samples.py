"""Small models that tests share."""

import numpy as np

from tests.compiler.onnx.building import written


def classifier(width=24):
    """Two kernels, one of them called twice. Each `width` gives kernels of its own."""
    return written(
        f"""classifier (float[batch, {width}] x) => (float[batch, {width}] y) {{
            a = MatMul(x, w1)  b = Add(a, b1)  c = Relu(b)
            d = MatMul(c, w2)  e = Add(d, b2)  f = Relu(e)
            y = Softmax(f)
        }}""",
        w1=(width, width),
        w2=(width, width),
        b1=(width,),
        b2=(width,),
    )


def residual_blocks(count):
    block = """c{n} = Conv<pads = [1, 1, 1, 1]>(x{n}, w{n})  n{n} = BatchNormalization(c{n}, g, b, m, v)
               s{n} = Add(n{n}, x{n})  x{next} = Relu(s{n})\n"""
    return written(
        f"""blocks (float[1, 3, 10, 10] image) => (float[1, 8] y) {{
            x0 = Conv<pads = [1, 1, 1, 1]>(image, stem)
            {"".join(block.format(n=n, next=n + 1) for n in range(count))}
            pooled = GlobalAveragePool(x{count})  y = Flatten(pooled)
        }}""",
        stem=(8, 3, 3, 3),
        **dict.fromkeys("gbmv", (8,)),
        **{f"w{n}": (8, 8, 3, 3) for n in range(count)},
    )


def classified(model, x):
    """What `classifier` computes, in NumPy."""
    weights = {t.name: np.frombuffer(t.raw_data, "f4").reshape(t.dims) for t in model.graph.initializer}
    for layer in "12":
        x = np.maximum(x @ weights[f"w{layer}"] + weights[f"b{layer}"], 0)
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)
