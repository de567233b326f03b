"""Starting the server, and stopping it once its requests are answered."""

import contextlib
import dataclasses
import os
import signal
import socket
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hornwork.commands.on_run import open_run
from hornwork.core import extras
from hornwork.core.console import logger
from hornwork.core.errors import UserError
from hornwork.serving.predictor import Predictor

TOKEN_VARIABLE = "HORNWORK_TOKEN"


def serve(
    run_dir: str | Path, host: str = "127.0.0.1", port: int = 8000, token: str = "", **flags: Any
) -> None:
    """Answer requests for the run's predictions over HTTP, until SIGTERM or Ctrl-C.

    A `host` that other machines can reach needs a `token`, which clients send as a bearer token.
    The default token is the variable HORNWORK_TOKEN. `flags` are those of `predict`.
    """
    for module in ("fastapi", "python_multipart", "uvicorn"):
        extras.require(module, "serve", "Serving")
    import uvicorn

    from hornwork.serving import guard, routes

    if not (token := token or os.environ.get(TOKEN_VARIABLE, "")) and not guard.is_loopback(host):
        raise UserError(
            f"Other machines could reach --host={host}, so it needs a token. Set {TOKEN_VARIABLE} "
            "to a long random text."
        )
    with _listening(host, port) as listener, open_predictor(run_dir, flags) as predictor:
        config = uvicorn.Config(routes.build(predictor, token), log_level="warning", ws="none")
        name = f"[{host}]" if ":" in host else host
        with _surviving_sigterm():
            logger.info(f"Serving at http://{name}:{listener.getsockname()[1]}/")
            uvicorn.Server(config).run([listener])


def open_predictor(run_dir: str | Path, flags: dict[str, Any]) -> Predictor:
    task, metadata, connected = open_run(run_dir, "predict", flags)
    # A skipped input would leave its request without an answer.
    strict: Any = {x: False for x in ("skip_bad_files", "skip_bad_rows") if hasattr(task, x)}
    return Predictor(run_dir, dataclasses.replace(task, **strict), metadata, connected)


def _listening(host: str, port: int) -> socket.socket:
    """Take the port before the model loads, so that a port in use is reported at once."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "No such address"
        raise UserError(f"Cannot listen at --host={host} --port={port}: {cause}.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or answers wait for 40 ms.
    return listener


@contextlib.contextmanager
def _surviving_sigterm() -> Iterator[None]:
    """Uvicorn raises SIGTERM again once it has stopped, which would skip the clean-up."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, previous)
