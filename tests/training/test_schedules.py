import keras
import numpy as np
import pytest

from hornwork.training import Linear, Noam, OneCycle, Recipe
from tests.support import numpy, reference, references


@pytest.mark.parametrize("name", references("one_cycle"))
def test_one_cycle_equals_pytorchs(name):
    case = reference("one_cycle", name)
    keys = ("max_lr", "total_steps", "pct_start", "div_factor", "final_div_factor")
    rates = OneCycle(*(case[key] for key in keys))(keras.ops.arange(case["total_steps"]))
    np.testing.assert_allclose(numpy(rates), case["lr"], rtol=2e-4)


@pytest.mark.parametrize(
    ("schedule", "warmup", "rates"),
    [
        ("linear", 1 / 3, [0, 0.5, 1, 0.75, 0.5, 0.25]),
        ("linear", 0, [1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]),
        ("constant", 1 / 3, [0, 0.5, 1, 1, 1, 1]),
        ("cosine", 1 / 3, [0, 0.5, 1, 0.853553, 0.5, 0.146447]),
        ("noam", 1 / 3, [0.5, 1, (2 / 3) ** 0.5, 0.5**0.5, 0.4**0.5, 3**-0.5]),
        ("one_cycle", 0.5, [0.04, 0.52, 1, 0.750001, 0.250003, 4e-6]),
    ],
)
def test_schedules_count_updates_not_batches(schedule, warmup, rates):
    recipe = Recipe(schedule=schedule, warmup=warmup, learning_rate=1.0, accumulate=2)
    built = recipe.build_schedule(steps=12)
    assert [float(built(update)) for update in range(6)] == pytest.approx(rates, abs=1e-6)


@pytest.mark.parametrize("schedule", [OneCycle(2, 9, 0.4, 3, 5), Linear(2, 9, 3, 1), Noam(2, 3)])
def test_config_round_trip(schedule):
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(schedule))
    assert [float(copy(step)) for step in (1, 7)] == [float(schedule(step)) for step in (1, 7)]
