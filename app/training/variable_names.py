"""Names for a model's variables that are the same in every process and on every backend.

Keras' paths may repeat, and contain counters, such as the 7 in "dense_7", that depend on what the
process built earlier. Here an automatically named layer is called after its class, and duplicate
names are numbered in order: "dense", "dense#2".
"""

import collections
import re
from collections.abc import Iterable

import keras

from hornwork.models.objectives.optimizer_wrapper import nested_optimizers
from hornwork.ops.sublayers import child_layers

Named = dict[str, keras.Variable]


def of_model(model: keras.Layer) -> Named:
    """Name the weights and seeds by the layers that lead to them, as in "block/dense/kernel"."""
    paths, waiting = {id(model): ""}, collections.deque([model])
    names: dict[int, str] = {}
    while waiting:
        layer = waiting.popleft()
        children = child_layers(layer)
        new = [x for x in children if id(x) not in paths]
        for name, child in _numbered((_layer_name(x), x) for x in new).items():
            paths[id(child)] = f"{paths[id(layer)]}{name}/"
            waiting.append(child)
        of_children = {id(x) for child in children for x in child.variables}
        for variable in (x for x in layer.variables if id(x) not in of_children):
            name = "variable" if re.fullmatch(r"variable_\d+", variable.name) else variable.name
            names.setdefault(id(variable), paths[id(layer)] + name)
    return _numbered((names[id(x)], x) for x in model.variables)


def of_weights(model: keras.Layer) -> Named:
    names = {id(variable): name for name, variable in of_model(model).items()}
    return {names[id(weight)]: weight for weight in model.weights}


def of_optimizer(model: keras.Model, variables: Iterable[keras.Variable]) -> Named:
    """Name the optimizer's variables, as in "AdamW/block/dense/kernel/momentum"."""
    owners = {
        id(variable): type(optimizer).__name__
        for optimizer in nested_optimizers(model.optimizer)
        for variable in optimizer.variables
    }
    # Keras names a weight's state after that weight's path, which several weights may share.
    by_path = collections.defaultdict(list)
    for name, weight in sorted(of_weights(model).items(), key=lambda x: not x[1].trainable):
        by_path[weight.path.replace("/", "_")].append(name)
    seen: collections.Counter[str] = collections.Counter()

    def name_of(variable: keras.Variable) -> str:
        ends = [match.start() for match in re.finditer("_", variable.name)]
        for end in (x for x in reversed(ends) if variable.name[:x] in by_path):
            weights = by_path[variable.name[:end]]
            weight = weights[seen[variable.name] % len(weights)]
            seen[variable.name] += 1
            return f"{weight}/{variable.name[end + 1 :]}"
        return variable.name

    return _numbered((f"{owners[id(x)]}/{name_of(x)}", x) for x in variables)


def of_metrics(model: keras.Model) -> Named:
    def name_of(variable: keras.Variable) -> str:
        return "/".join(re.sub(r"_\d+$", "", part) for part in variable.path.split("/")[-2:])

    return _numbered((name_of(x), x) for x in model.metrics_variables)


def _layer_name(layer: keras.Layer) -> str:
    def letters(text: str) -> str:
        return re.sub(r"[\W\d_]", "", text).lower()

    is_automatic = letters(layer.name) == letters(type(layer).__name__)
    return re.sub(r"_\d+$", "", layer.name) if is_automatic else layer.name


def _numbered(pairs: Iterable[tuple]) -> dict:
    named, counts = {}, collections.Counter[str]()
    for name, value in pairs:
        counts[name] += 1
        named[name if counts[name] == 1 else f"{name}#{counts[name]}"] = value
    return named
