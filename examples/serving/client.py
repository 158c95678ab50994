"""Serves the bundled model on a free port, and has it read an image through tritonclient."""

import subprocess
from pathlib import Path

import numpy as np
import tritonclient.http as triton

MODEL = Path(__file__).parents[1] / "digits" / "digits.onnx"

command = ["ingot", "serve", str(MODEL), "--port", "0", "--batch", "32"]
with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
    try:
        assert server.stdout
        client = triton.InferenceServerClient(server.stdout.readline().split("//")[1].strip())

        stroke = np.zeros((1, 1, 8, 8), np.float32)
        stroke[..., 3:5] = 1
        image = triton.InferInput("image", stroke.shape, "FP32").set_data_from_numpy(stroke)
        probabilities = client.infer("digits", [image]).as_numpy("probabilities")
        print("the digit is", probabilities.argmax())
        client.close()
    finally:
        server.terminate()
