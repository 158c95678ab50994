"""Short sentences to MiniLM from 32 clients: `ingot serve` beside onnxruntime and FastAPI."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter, sleep

import numpy as np
import onnxruntime

from bench.report import table
from bench.tensors import Array, MismatchError, Tensors, read_tensors, relative_error
from bench.zoo import MODELS, ROOT

CLIENTS = 32
LENGTHS = range(8, 25)  # in tokens
HOST = "127.0.0.1"
_MODEL = MODELS["minilm"]


@dataclass(frozen=True)
class Server:
    title: str
    command: list[str]
    tolerance: float = 1e-4
    peer_threads: int | None = None  # 0 is onnxruntime's default


@dataclass(frozen=True)
class Figures:
    rate: float
    p50: float
    p99: float


def _servers(cores: int) -> list[Server]:
    peer = [sys.executable, "-m", "uvicorn", "bench.serve_peer:app", "--log-level", "warning"]
    ours = ["ingot", "serve", str(_MODEL.path), "--batch", "32", "--replicas", str(cores)]
    return [
        Server("onnxruntime, FastAPI: defaults", peer, peer_threads=0),
        Server("onnxruntime, FastAPI: tuned", peer, peer_threads=1),
        Server("Ingot", ours),
        Server("Ingot, `--precision fast`", [*ours, "--precision", "fast"], tolerance=1e-2),
    ]


def _sentences() -> list[Tensors]:
    """Stretches of real text, each between the first and the last token of a sentence."""
    text = read_tensors(_MODEL.sample_path())
    return [
        {name: ids[:, [0, *range(start, start + length - 2), -1]] for name, ids in text.items()}
        for start in (1, 30, 60, 90)
        for length in LENGTHS
    ]


def _request(sentence: Tensors, binary: bool) -> bytes:
    inputs = [
        {"name": name, "datatype": "INT64", "shape": ids.shape, "data": ids.ravel().tolist()}
        for name, ids in sentence.items()
    ]
    body = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": binary}})
    head = f"POST /v2/models/minilm/infer HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n{body}".encode()


def _values(body: bytes, binary: bool, count: int) -> Array:
    if binary:
        return np.frombuffer(body[-4 * count :], np.float32)
    return np.array(json.loads(body)["outputs"][0]["data"], np.float32)


@contextmanager
def _started(server: Server) -> Iterator[int]:
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    variables = {"PEER_MODEL": str(_MODEL.path), "PEER_THREADS": str(server.peer_threads)}
    command = [*server.command, "--host", HOST, "--port", str(port)]
    with subprocess.Popen(
        command, cwd=ROOT, env=os.environ | variables, stdout=subprocess.DEVNULL
    ) as process:
        try:
            while not _is_listening(port):
                if process.poll() is not None:
                    sys.exit(f"{server.title} did not start")
                sleep(0.05)
            yield port
        finally:
            process.terminate()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


async def _load(
    port: int, requests: list[bytes], seconds: float
) -> tuple[Figures, dict[int, bytes]]:
    """Each client sends its next request when it has an answer. Also gives one answer to each."""
    start = perf_counter() + seconds / 4  # after warming up
    end = start + seconds
    latencies: list[float] = []
    answers: dict[int, bytes] = {}

    async def client(seed: int) -> None:
        reader, writer = await asyncio.open_connection(HOST, port, limit=1 << 20)
        random = np.random.default_rng(seed)
        while (sent := perf_counter()) < end:
            index = int(random.integers(len(requests)))
            writer.write(requests[index])
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            if not head.startswith(b"http/1.1 200"):
                raise MismatchError(f"the server answered {head!r}")
            length = int(head.split(b"\ncontent-length:")[1].split(b"\r")[0])
            answers[index] = await reader.readexactly(length)
            if start <= (now := perf_counter()) < end:
                latencies.append(now - sent)
        writer.close()

    await asyncio.gather(*map(client, range(CLIENTS)))
    return Figures(len(latencies) / seconds, *np.percentile(latencies, [50, 99])), answers


def measure_serving(seconds: float) -> bool:
    _MODEL.ensure_cached()
    sentences = _sentences()
    session = onnxruntime.InferenceSession(_MODEL.path)
    expected = [session.run(None, sentence)[0].ravel() for sentence in sentences]
    servers = _servers(len(os.sched_getaffinity(0)))

    results: dict[bool, dict[str, Figures]] = {False: {}, True: {}}
    for server in servers:
        with _started(server) as port:
            for binary, figures in results.items():
                requests = [_request(sentence, binary) for sentence in sentences]
                figures[server.title], answers = asyncio.run(_load(port, requests, seconds))
                for index, body in answers.items():
                    values = _values(body, binary, expected[index].size)
                    if relative_error(values, expected[index]) > server.tolerance:
                        raise MismatchError(f"{server.title} gave a wrong result")

    lines = [
        [
            "Server",
            "Answers",
            "Requests a second",
            "Over defaults",
            "Over tuned",
            "p50 ms",
            "p99 ms",
        ]
    ]
    for binary, figures in results.items():
        peers = [figures[server.title] for server in servers if server.peer_threads is not None]
        for title, row in figures.items():
            ratios = [f"{row.rate / peer.rate:.2f}x" for peer in peers]
            latencies = [f"{latency * 1e3:.0f}" for latency in (row.p50, row.p99)]
            lines.append(
                [title, "binary" if binary else "JSON", f"{row.rate:.0f}", *ratios, *latencies]
            )
    print(table(lines))
    return True
