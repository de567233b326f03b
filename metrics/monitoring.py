"""How a metric appears in Keras' logs, and to the callbacks that read them."""

import inspect
import traceback

import keras

from hornwork.ops.backends import native


def mark_higher_as_better(metric: keras.Metric) -> None:
    """For `EarlyStopping` and its kin, as Keras marks its own metrics."""
    metric._direction = "up"


def mark_lower_as_better(metric: keras.Metric) -> None:
    metric._direction = "down"


@native.untraced
def monitored_name() -> str | None:
    """Return the score whose direction a callback is now looking up, if one is.

    A callback looks for a metric of that very name, so a metric with several scores has to answer
    to the name of each. Renaming it for good would reorder the list that `evaluate` returns.
    """
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code.co_name == "_set_monitor_op":
            return frame.f_locals["self"].monitor.removeprefix("val_")
    return None


@native.untraced
def name_among_its_kind(metric: keras.Metric) -> list[str]:
    """The name of the output that `metric` is being updated for, and its own if that is needed.

    It is empty unless the model is compiled with several of its class. Keras puts an output's name
    before a number but not before a dict's keys, and tells the metric neither. So this asks the
    containers that are calling it.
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
