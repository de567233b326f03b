import contextlib

from starlette.testclient import TestClient

from hornwork.serving import routes
from hornwork.serving.command import open_predictor
from tests.support import TESTS

RUNS = TESTS / "fixtures/version_1"


@contextlib.contextmanager
def client_of(run, token="", **flags):
    """A client that calls the server's application directly, with no socket."""
    with open_predictor(run, flags) as predictor:
        client = TestClient(routes.build(predictor, token), "http://127.0.0.1:8000")
        client.predictor = predictor
        yield client


def uploads(*paths):
    return [("files", (x.name, x.read_bytes())) for x in paths]
