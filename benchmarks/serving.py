"""Latency, throughput and memory of `hornwork serve`, beside `predict` on a loaded model.

Usage: python -m benchmarks.serving RUN INPUT [REQUESTS]

INPUT is an image or a sound file, or else a text or a row as JSON. The clients run on the same
machine, at 127.0.0.1. Memory is read from /proc, so this needs Linux.
"""

import asyncio
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from hornwork.core import console, frameworks

CLIENTS, TURNS = 32, 3


def request_of(given: str) -> bytes:
    if Path(given).is_file():
        kind = "multipart/form-data; boundary=hornwork"
        part = b'--hornwork\r\nContent-Disposition: form-data; name="files"; filename="a"\r\n\r\n'
        body = part + Path(given).read_bytes() + b"\r\n--hornwork--\r\n"
    else:
        kind, body = "application/json", json.dumps({"inputs": [json.loads(given)]}).encode()
    head = f"POST /predict HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: {kind}\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


def send(port: int, request: bytes, clients: int, count: int) -> list[float]:
    """Return the seconds of `count` requests. A plain socket takes little of the server's cores."""

    async def client() -> list[float]:
        (reader, writer), seconds = await asyncio.open_connection("127.0.0.1", port), []
        for _ in range(count // clients):
            start = time.perf_counter()
            writer.write(request)
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
            seconds.append(time.perf_counter() - start)
            if not head.startswith(b"HTTP/1.1 200"):
                raise RuntimeError(head)
        writer.close()
        return seconds

    async def together() -> list[float]:
        return [
            x for each in await asyncio.gather(*(client() for _ in range(clients))) for x in each
        ]

    return asyncio.run(together())


def seconds_of(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def megabytes(process: int) -> float:
    return int(re.findall(r"VmRSS:\s+(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1e3


def compare(run: str, given: str, port: int) -> None:
    frameworks.start("")
    import hornwork
    from hornwork.commands.on_run import open_run
    from hornwork.core.outputs import Outputs
    from hornwork.serving import jobs
    from hornwork.serving.command import open_predictor

    task, metadata, devices = open_run(run, "predict", {})
    request = request_of(given)
    with open_predictor(run, {}) as predictor, devices.scope(), console.silenced():
        model = hornwork.load(run)

        def predict(count: int) -> Callable[[], object]:
            inputs = [given] * count
            if not Path(given).is_file():
                inputs = jobs.of_json(
                    predictor.service, [json.loads(given)] * count, predictor.folder
                ).inputs
            return lambda: list(task.predict(model, inputs, metadata, Outputs()))

        one, many, count = predict(1), predict(8 * CLIENTS), 8 * CLIENTS
        many(), one(), send(port, request, CLIENTS, count)
        for _ in range(TURNS):
            own = statistics.median(seconds_of(one) for _ in range(30))
            served = statistics.median(send(port, request, 1, 30))
            batched = count / seconds_of(many)
            rate = count / seconds_of(lambda: send(port, request, CLIENTS, count))
            print(
                f"One input: predict {1e3 * own:.1f} ms, served {1e3 * served:.1f} ms. Inputs a "
                f"second: predict {batched:.0f}, {CLIENTS} clients {rate:.0f} "
                f"({rate / batched:.0%})."
            )


def main(run: str, given: str, requests: str = "10000") -> None:
    command = [sys.executable, "-m", "hornwork", "serve", f"--run_dir={run}", "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(
                next(x for line in server.stderr or () for x in re.findall(r":(\d+)/", line))
            )
            compare(run, given, port)
            for step in range(1, 5 if int(requests) else 0):
                send(port, request_of(given), CLIENTS, int(requests) // 4 + CLIENTS)
                print(
                    f"After {step * int(requests) // 4:,} requests: {megabytes(server.pid):.0f} MB"
                )
        finally:
            server.terminate()


if __name__ == "__main__":
    main(*sys.argv[1:])
