"""The network for a table's rows: multilayer perceptrons and boosted trees in one model."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from hornwork.core.errors import UserError
from hornwork.data.tables.columns import Columns, matching
from hornwork.flags.fields import Flags, flag
from hornwork.models.tabular.periodic import PeriodicEmbedding
from hornwork.models.tabular.regressor import dense_stack, encode_molecule
from hornwork.models.tabular.trees import BoostedTrees
from hornwork.networks import boosting

_MEMBERS, TREES = "members", "trees"


@dataclasses.dataclass(frozen=True, kw_only=True)
class TableNetwork(Flags):
    smiles_column: str = flag("", "The column of a molecule as SMILES, if there is one.")
    column_groups: tuple[str, ...] = flag(
        (), "Patterns such as gene_*, whose columns each get an encoder of their own."
    )
    width: int = flag(128, "The width of each encoder.", at_least=1)
    depth: int = flag(3, "The number of layers in each encoder.", at_least=1)
    ensemble: int = flag(
        1, "Train this many networks in one model, and average their predictions.", at_least=1
    )
    trees: int = flag(
        0,
        "The rounds of gradient-boosted trees, which make half of each prediction. 0 uses none.",
        at_least=0,
    )
    number_scale: str = flag(
        "quantiles",
        "How to scale numeric columns. quantiles suits skewed columns, but cannot extrapolate.",
        choices=("standard", "quantiles"),
    )
    number_embedding: int = flag(
        16, "The size of a periodic embedding of each number. 0 turns it off.", at_least=0
    )
    number_frequency: float = flag(
        1.0,
        "The periodic embedding's initial frequency, in cycles per standard deviation.",
        above=0,
    )
    dropout: float = flag(0.1, "The dropout rate.", at_least=0, below=1)


def build(
    options: TableNetwork,
    columns: Columns,
    graph: Sequence[Any],
    head: tuple[str, int],
    activation: str | None,
) -> keras.Model:
    """Build the model.

    Args:
        options: the network's flags.
        columns: the encoder of the model's `columns` input.
        graph: the specs of a molecule's atoms and bonds, if the rows have one.
        head: the name and the size of each member's output layer.
        activation: is applied to each member's output, and to the trees', before the averaging.
    """
    inputs = {x.name: keras.Input(x.shape[1:], dtype=x.dtype, name=x.name) for x in graph}
    if columns.sources:
        inputs["columns"] = keras.Input((len(columns.sources),), dtype="float32", name="columns")
    (name, size), outputs = head, []
    for member in range(1, options.ensemble + 1):
        prefix = f"member{member}_" if member > 1 else ""
        features, layer_name = _features(options, columns, inputs, prefix), f"{name}_{member}"
        dense = keras.layers.Dense(size, dtype="float32", name=layer_name if prefix else name)
        outputs.append(dense(features))
    joined = keras.layers.Concatenate(dtype="float32")(outputs)
    members = keras.layers.Reshape((-1, size), dtype="float32", name=_MEMBERS)(joined)
    activate = keras.layers.Activation(activation, dtype="float32")
    output = keras.ops.mean(activate(members), axis=1)
    if options.trees and columns.sources:
        trees = BoostedTrees(options.trees, size, boosting.DEPTH, name=TREES)
        output = (output + activate(trees(inputs["columns"]))) / 2
    return keras.Model(inputs, output, name="table_network")


def by_member(model: keras.Model) -> keras.Model:
    """Return a view with each member's own output, so that each is trained on its own loss."""
    return keras.Model(model.input, model.get_layer(_MEMBERS).output)


def _features(options: TableNetwork, columns: Columns, inputs: dict[str, Any], prefix: str) -> Any:
    size, parts = (options.width, options.depth, options.dropout), []
    for number, indices in enumerate(_groups(options.column_groups, columns.sources), 1):
        name, group = (
            f"{prefix}group{number}",
            keras.ops.take(inputs["columns"], indices.tolist(), axis=1),
        )
        if options.number_embedding and (count := np.sum(indices < len(columns.numbers))):
            sizes = options.number_embedding, options.number_frequency
            periodic = PeriodicEmbedding(*sizes, name=f"{name}_numbers")(group[:, : int(count)])
            group = keras.layers.Concatenate()([group, periodic])
        parts.append(dense_stack(group, *size, name))
    if options.smiles_column:
        parts.append(encode_molecule(inputs["atoms"], inputs["bonds"], *size, prefix))
    joined = keras.layers.Concatenate()(parts)
    return dense_stack(joined, options.width, 1, options.dropout, f"{prefix}joined")


def _groups(patterns: Sequence[str], sources: list[str]) -> list[np.ndarray]:
    """Return the feature indices of each column group, then those of the remaining columns."""
    group_ids = np.full(len(sources), len(patterns))
    for number, pattern in enumerate(patterns):
        in_group = np.isin(sources, matching(sources, [pattern], "--column_groups"))
        if (is_taken := in_group & (group_ids < number)).any():
            raise UserError(f"--column_groups: {sources[is_taken.argmax()]!r} is in two groups.")
        group_ids[in_group] = number
    return [np.flatnonzero(group_ids == number) for number in np.unique(group_ids)]
