"""Writes a model whose variance is right only for zeros and ones, and an input that shows it."""

import numpy as np
import onnx

MODEL = """
<ir_version: 10, opset_import: ["": 17]>
scale (float[batch, 4] x) => (float[batch, 4] y) {
    mean = ReduceMean<axes = [1]>(x)
    square_of_mean = Mul(mean, mean)
    variance = Sub(mean, square_of_mean)
    deviation = Sqrt(variance)
    centred = Sub(x, mean)
    y = Div(centred, deviation)
}
"""

onnx.save(onnx.parser.parse_model(MODEL), "scale.onnx")
np.save("x.npy", np.array([[0, 1, 0, 1], [1, 2, 3, 4]], np.float32))
