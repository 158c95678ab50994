"""Prints docs/operators.md: ./dev run python tools/operators_page.py > docs/operators.md"""

import textwrap
from itertools import groupby

import ingot

INTRODUCTION = """\
# Operators

`tools/operators_page.py` writes this page from the importer's tables.

Ingot reads opsets 7 to the newest that its libonnx knows, most of what older ones have, and a
model's own functions. A model that needs anything else is refused with one message, which lists
each missing operator with a node's name.

## Types and shapes

- **float16 and bfloat16** compute in float32, and are rounded at a Cast and at the model's outputs.
- **float64** computes in float64. Operators with only a float32 kernel, such as Conv, refuse it.
- **8-bit floats and 4- and 2-bit types** can be moved, cast, quantised and dequantised.
- **Strings, complex numbers and maps** are refused.
- **Quantised weights** in blocks, of MatMulNBits or DequantizeLinear,
  [stay packed](decoding.md#matmulnbits-and-dequantizelinear). Other weights of DequantizeLinear are
  expanded to float32 when compiling, and GatherBlockQuantized expands only the rows that it picks.
  MatMulBnb4 runs in float32 on expanded weights. DynamicQuantizeLSTM rounds its activations to 8
  bits in blocks of 32, where ONNX Runtime has one scale for a whole tensor.
- **A sequence** whose length is known when compiling costs nothing. Any other is one buffer, which
  each insertion copies, except in a loop that only appends. SequenceAt needs
  the tensors of such a sequence to have one known rank.
- **Axes, steps and scales given as inputs** must be constant, or follow from small inputs of the
  model, which is then compiled for their values. A model that needs a size of its inputs, such as
  that of a convolution's kernel, is compiled for the sizes of each run, as an
  [assumption](cli.md#assumptions).
- **A rank that depends on a condition** makes a copy of the graph for each side, for up to 8 such
  conditions. If an output's rank depends on an input's size, one side is compiled, as an
  [assumption](cli.md#assumptions).
- **A loop's carried values** may change their sizes, but not their rank. Each iteration copies
  them, except those that the body gives back as they came.
- **MaxUnpool's indices** count in `output_shape`, as in ONNX Runtime and PyTorch. ONNX's reference
  counts them in the shape that the attributes imply, and Ingot does so if only that puts the last
  channel's indices inside their windows.
- **Resize with `align_corners` and scales** aligns the corners of the rounded size, as PyTorch and
  ONNX Runtime do. ONNX's reference takes the unrounded size, and so does Ingot if the scales are
  an input of the model.
- **SplitToSequence** obeys `keepdims` when it splits into ones, as ONNX Runtime does and PyTorch's
  exports expect.
- **In a Reshape**, 0 and -1 have their special meaning if they are constant or read from data, but
  not if they are computed from sizes.

These forms are refused: Dropout in training mode with a ratio above 0; Scan with `sequence_lens`;
MatMulNBits with `g_idx`; `com.microsoft.Attention` with `do_rotary` or a shared buffer.
"""

HEADINGS = {
    "native": "Imported directly",
    "function": "Expanded from the standard's function body",
    "missing": "Not supported",
}


def page() -> str:
    parts = [INTRODUCTION]
    for level, heading in HEADINGS.items():
        parts.append(f"## {heading}\n")
        chosen = [op for op in ingot.onnx_operators() if op[2] == level]
        for domain, operators in groupby(chosen, key=lambda op: op[0]):
            names = ", ".join(name for _, name, _ in operators)
            parts.append(textwrap.fill(f"**{domain or 'ai.onnx'}:** {names}", 100) + "\n")
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
