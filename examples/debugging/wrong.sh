#!/bin/sh
# Where does a NaN come from? Writes the model, its input and out/ in the present folder.
set -eu
python "$(dirname "$0")/make_model.py"
ingot compare scale.onnx x=x.npy || true               # names the first tensor with NaN
ingot run scale.onnx x=x.npy --keep variance -o out/   # saves the tensor before that one
python -c "import numpy; print(numpy.load('out/variance.npy'))"
ingot info scale.onnx --passes                         # shows what the compiler made of it
