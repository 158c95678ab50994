"""The server to compare with: onnxruntime behind FastAPI, speaking the same protocol.

It skips what makes such servers needlessly slow: pydantic models and FastAPI's own JSON encoder.
"""

import json
import os
from typing import Any

import numpy as np
import onnxruntime
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool

JSON_LENGTH = "Inference-Header-Content-Length"

_options = onnxruntime.SessionOptions()
_options.intra_op_num_threads = int(os.environ["PEER_THREADS"])
_session = onnxruntime.InferenceSession(os.environ["PEER_MODEL"], _options)
app = FastAPI()


def _answer(body: bytes) -> Response:
    request = json.loads(body)
    inputs = {x["name"]: np.reshape(x["data"], x["shape"]) for x in request["inputs"]}
    (result,) = _session.run(None, inputs)
    name = _session.get_outputs()[0].name
    output: dict[str, Any] = {"name": name, "datatype": "FP32", "shape": result.shape}
    if not request["parameters"]["binary_data_output"]:
        output["data"] = result.ravel().tolist()
        return Response(json.dumps({"outputs": [output]}), media_type="application/json")
    output["parameters"] = {"binary_data_size": result.nbytes}
    head = json.dumps({"outputs": [output]}).encode()
    return Response(head + result.tobytes(), headers={JSON_LENGTH: str(len(head))})


async def infer(request: Request) -> Response:
    answer: Response = await run_in_threadpool(_answer, await request.body())
    return answer


app.add_api_route("/v2/models/minilm/infer", infer, methods=["POST"])
