"""A loaded run that answers jobs, batching those that are waiting together."""

import base64
import contextlib
import io
import itertools
import logging
import queue
import re
import tempfile
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self

from PIL import Image

from hornwork.core import console
from hornwork.core.errors import Unavailable, UserError
from hornwork.core.outputs import Outputs
from hornwork.flags.fields import paths_of
from hornwork.serving import jobs
from hornwork.serving.jobs import Job
from hornwork.serving.limits import Refusal
from hornwork.tasks.base import Service, Task
from hornwork.training import inference
from hornwork.training.devices import Devices
from hornwork.training.loading import load

_BATCH_INPUTS = 64  # A batch takes no further job once it has this many inputs.
_WAIT_SHARE, _LONGEST_WAIT = 0.5, 0.05  # Of the last batch's time, and in seconds.
_FLAG_HINT = re.compile(r" --skip_bad_\w+ skips such \w+\.")
_server_log = logging.getLogger("uvicorn.error")  # Hornwork's own logger is silenced in a batch.


class _InlineOutputs(Outputs):
    """Gives pictures as data URLs, and writes nothing."""

    def __init__(self) -> None:
        pass

    def save_image(self, stem: str, kind: str, image: Image.Image) -> str:
        image.save(png := io.BytesIO(), "png")
        return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"

    def save_json(self, stem: str, value: Any) -> str:
        return ""


class Predictor:
    """Owns the model, which one thread runs. Entering it loads and warms up the model."""

    service: Service

    def __init__(self, run_dir: str | Path, task: Task, metadata: Any, devices: Devices) -> None:
        self._run_dir, self._task, self._metadata, self._devices = run_dir, task, metadata, devices
        self.encoding = getattr(task, "encoding", "utf-8")  # In which `predict` reads a table.
        self._waiting: queue.SimpleQueue[tuple[Job, Future] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="hornwork-model", daemon=True)

    def __enter__(self) -> Self:
        with self._devices.scope():
            self._model = load(self._run_dir)
            self.service = self._task.service(self._model, self._metadata)
        self._scratch = tempfile.TemporaryDirectory(prefix="hornwork-serve-")
        self.folder = Path(self._scratch.name)
        self._thread.start()
        self._warm_up()
        return self

    def __exit__(self, *_: object) -> None:
        self._waiting.put(None)
        self._thread.join()
        self._scratch.cleanup()

    def submit(self, job: Job) -> Future[list[dict[str, Any]]]:
        """Queue a job. Its future gives the records, or raises a `Refusal`."""
        future: Future = Future()
        future.add_done_callback(lambda _: job.remove_files())
        self._waiting.put((job, future))
        return future

    def _warm_up(self) -> None:
        """Run each size of batch that the backend would otherwise prepare during a request."""
        service = self.service
        most = min(_BATCH_INPUTS, self._task.batch_size) if service.is_batched else 1
        with self._devices.scope():
            sizes = sorted(set(map(inference.padded_size, range(1, most + 1))))
        for size in sizes:
            if isinstance(example := service.example, bytes):
                job = jobs.of_files(service, [("example", example)] * size, self.folder)
            else:
                inputs = (
                    [] if example is None else [example] * min(size, service.max_inputs or size)
                )
                job = jobs.of_json(service, inputs, self.folder, self.encoding)
            if error := self.submit(job).exception():
                self.__exit__()
                raise UserError(f"The run cannot answer a first request: {error}")

    def _work(self) -> None:
        expected, deadline = 0, 0.0
        with self._devices.scope():
            while batch := self._gather(expected, deadline):
                start = time.monotonic()
                batch = [x for x in batch if x[1].set_running_or_notify_cancel()]
                self._answer([x for x in batch if x[0].count is not None])
                for item in (x for x in batch if x[0].count is None):
                    self._answer([item])
                # Busy clients come back at once. Without a short wait for them, they would fall
                # into two batches that take turns.
                expected, end = len(batch) + self._waiting.qsize(), time.monotonic()
                deadline = end + min(_WAIT_SHARE * (end - start), _LONGEST_WAIT)

    def _gather(self, expected: int, deadline: float) -> list[tuple[Job, Future]]:
        """Return the waiting jobs, or none to stop. Until `deadline`, wait for `expected` jobs."""
        batch, item = [], self._waiting.get()
        with contextlib.suppress(queue.Empty):
            while item:
                batch.append(item)
                if sum(len(job.inputs) for job, _ in batch) >= _BATCH_INPUTS:
                    return batch
                patience = max(deadline - time.monotonic(), 0) if len(batch) < expected else 0
                item = self._waiting.get(timeout=patience)
            self._waiting.put(None)
        return batch

    def _answer(self, batch: Sequence[tuple[Job, Future]]) -> None:
        """Answer the jobs together. On an error, halve them until the bad one stands alone."""
        try:
            answers = self._predict([job for job, _ in batch]) if batch else []
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(self._refusal(error, batch[0][0]))
                return
            answers = None
        if answers is None:
            self._answer(batch[: len(batch) // 2])
            self._answer(batch[len(batch) // 2 :])
        for (_, future), records in zip(batch, answers or (), strict=False):
            future.set_result(records)

    def _predict(self, batch: Sequence[Job]) -> list[list[dict[str, Any]]]:
        inputs, outputs = [x for job in batch for x in job.inputs], _InlineOutputs()
        with console.silenced():
            for job in batch:
                self._check_size(job)
            if self.service.predict:
                records = list(self.service.predict(inputs, outputs))
            else:
                records = list(self._task.predict(self._model, inputs, self._metadata, outputs))
        counts = [len(records) if job.count is None else job.count for job in batch]
        if sum(counts) != len(records):
            raise UserError("A row only repeats the names of the columns. Leave it out.")
        remaining = iter(records)
        return [
            [_with_name(x, job.names) for x in itertools.islice(remaining, count)]
            for job, count in zip(batch, counts, strict=True)
        ]

    def _check_size(self, job: Job) -> None:
        if not (uploads := self.service.files):
            return
        if (total := sum(uploads.size_of(Path(x)) for x in job.names)) > uploads.most:
            raise Refusal(
                413, f"{total:,} pixels or samples are over the limit of {uploads.most:,}."
            )

    def _refusal(self, error: Exception, job: Job) -> Refusal:
        if isinstance(error, Refusal):
            return error
        if isinstance(error, Unavailable):
            _server_log.error(console.printable(str(error)))
            return Refusal(503, "A file of the server's cannot be read. Its log has the cause.")
        if not isinstance(error, UserError):
            _server_log.error("A request failed.", exc_info=error)
            return Refusal(500, "The request failed. The server's log has the cause.")
        message = _FLAG_HINT.sub("", str(error))
        own_paths = {
            x: Path(x).name
            for x in [str(self._run_dir), *paths_of(self._task).values()]
            if "/" in x
        }
        for path, name in (job.names | own_paths).items():
            message = message.replace(path, name)
        return Refusal(400, message)


def _with_name(record: dict[str, Any], names: dict[str, str]) -> dict[str, Any]:
    given = record.get("input")
    return (
        {**record, "input": names[given]} if isinstance(given, str) and given in names else record
    )
