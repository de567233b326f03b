import http.client
import json
import signal
import subprocess
import sys
import time

import pytest

from tests.app.serving.servers import RUNS
from tests.support import environment


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["jax", "torch"])
def test_sigterm_lets_a_request_finish(backend, tmp_path):
    command = [sys.executable, "-m", "hornwork", "serve", f"--run_dir={RUNS / 'classify_text'}"]
    variables = environment(backend) | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [*command, "--port=0"], env=variables, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            line = next(x for x in server.stderr if x.startswith("Serving at http://127.0.0.1:"))
            connection = http.client.HTTPConnection(
                "127.0.0.1", int(line.strip()[:-1].rpartition(":")[2])
            )
            connection.request("GET", "/health")
            connection.getresponse().read()
            body = json.dumps({"inputs": ["it the it"]}).encode()
            connection.request("POST", "/predict", body[:5], {"Content-Length": len(body)})
            time.sleep(0.5)
            server.send_signal(signal.SIGTERM)
            time.sleep(0.5)
            connection.send(body[5:])
            assert json.load(connection.getresponse())["predictions"][0]["input"] == "it the it"
            assert server.wait(30) == 0
        finally:
            server.kill()
    assert not list(tmp_path.glob("hornwork-*"))
