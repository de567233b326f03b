"""The limits of one server. docs/serving.md states them."""

MAX_JSON_BYTES = 2 * 2**20
MAX_UPLOAD_BYTES = 32 * 2**20
MAX_INPUTS = 1024
MAX_FILES = 64
MAX_CHARACTERS = 200_000  # Over all texts of a request.
MAX_REQUESTS = 128  # Those being received, waiting or running.
SECONDS_TO_RECEIVE = 60


class Refusal(Exception):
    """A request's failure, with its HTTP status and a message that is safe to send."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
