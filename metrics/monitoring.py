"""How a metric appears in Keras' logs, and to the callbacks that read them."""

import inspect
import traceback

import keras

from hornwork.ops.backends import native


def mark_higher_as_better(metric: keras.Metric) -> None:
    """Set the direction that callbacks such as `EarlyStopping` read under `mode="auto"`."""
    metric._direction = "up"


def mark_lower_as_better(metric: keras.Metric) -> None:
    metric._direction = "down"


@native.untraced
def monitored_name() -> str | None:
    """Return the name of the score whose direction a callback is looking up, or None.

    A callback looks for a metric with exactly that name, so a metric with several scores must
    report each of their names in turn. Renaming the metric permanently would reorder the list that
    `evaluate` returns.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name == "_set_monitor_op":
            return frame.f_locals["self"].monitor.removeprefix("val_")
    return None


@native.untraced
def metric_name_prefixes(metric: keras.Metric) -> list[str]:
    """Return the name parts that tell `metric` apart: its output's name, and its own if needed.

    The list is empty unless the model is compiled with several metrics of this class. Keras
    prefixes the output's name to a scalar result but not to a dict's keys, and does not pass that
    name to the metric. So this function inspects the metric containers on the call stack.
    """
    callers = [frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None)]
    groups = [x for x in callers if isinstance(x, keras.Metric) and hasattr(x, "metrics")]
    if not groups:
        return []
    in_output, in_model = (
        sum(type(x) is type(metric) for x in group.metrics) for group in (groups[0], groups[-1])
    )
    output = getattr(groups[0], "output_name", None) if in_model > in_output else None
    return [x for x in (output, metric.name if in_output > 1 else None) if x]
