import gc
import os
import re
from unittest import mock

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")  # As the command does, to round as it does.
os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads this as it is imported.
# The programs are tiny, and optimising them would take longer than running them.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
if os.environ.get("KERAS_BACKEND", "tensorflow") == "tensorflow":
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    )

gc.disable()

import keras
import pytest
from hypothesis import HealthCheck, settings

from hornwork.ops.kernels import sizes
from hornwork.tasks import registry
from tests.support import TESTED_HALVES

# Tracing makes many objects, and each full collection would walk the frameworks' own again.
gc.freeze()
gc.set_threshold(20_000)
gc.enable()

if keras.backend.backend() == "jax":
    import jax.extend

    # The older code generator compiles in half the time. TensorFlow's XLA dies of this flag, so it
    # is there only while JAX reads its own.
    with mock.patch.dict(os.environ, XLA_FLAGS="--xla_cpu_use_fusion_emitters=false"):
        jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=8,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

# What `make test` runs. torch compiles nothing, so all of its tests are quick. The other backends
# run those that compare with an outside oracle, the training loop's, and those of scaling.
QUICK_ON_EVERY_BACKEND = re.compile(
    r"the_peer|on_paper|tiled_equals_dense|training/test_(fit|scaling)\.py"
)
# A tiny run takes seconds to train and export. These stand for images, tables and text.
QUICK_RUNS = {"identify", "classify", "segment", "regress", "classify_text"}


def is_quick(item):
    if "/app/" not in item.nodeid:
        return keras.backend.backend() == "torch" or QUICK_ON_EVERY_BACKEND.search(item.nodeid)
    named = {item.path.parent.name, *re.findall(r"\w+", item.name.partition("[")[2])}
    return "runs" not in item.fixturenames or named & set(registry.TASKS) <= QUICK_RUNS


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if not is_quick(item):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(autouse=True)
def fresh_keras():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture(params=["float32", *TESTED_HALVES])
def precision(request):
    keras.config.set_dtype_policy(request.param)
    return request.param


@pytest.fixture
def use_path(monkeypatch):
    """Force tiny inputs onto the dense or the tiled path."""

    def use(path):
        limit = {"dense": 10**9, "tiled": 0}[path]
        monkeypatch.setattr(sizes, "DENSE_PAIRS", limit)
        monkeypatch.setattr(sizes, "DENSE_CLASSES", limit)
        monkeypatch.setattr(sizes, "QUERY_TILE", 2)
        monkeypatch.setattr(sizes, "KEY_TILE", 3)
        monkeypatch.setattr(sizes, "DISTANCE_KEY_TILE", 3)
        monkeypatch.setattr(sizes, "CENTER_TILE", 4)
        monkeypatch.setattr(sizes, "LOGITS_IN_TILE", 12)

    return use


@pytest.fixture(params=["dense", "tiled"])
def path(request, use_path):
    use_path(request.param)
    return request.param
