import errno
import os
import resource

import pytest

from hornwork.core.run_directory import Run
from hornwork.training.history import HistoryWriter


def test_a_failed_write_of_tensorboards_file_is_named_at_once(tmp_path):
    writer, limits = HistoryWriter(Run(tmp_path), []), resource.getrlimit(resource.RLIMIT_FSIZE)
    (events,) = (tmp_path / "tensorboard").iterdir()
    resource.setrlimit(resource.RLIMIT_FSIZE, (events.stat().st_size + 9, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            writer.write([{"epoch": 1, "loss": 0.5}])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.strerror, caught.value.filename) == (os.strerror(errno.EFBIG), str(events))
