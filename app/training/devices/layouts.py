"""Which axis of which weight is split between the devices of a mesh's "model" axis."""

import re

import keras

# A weight's path, its rank, and the axes to try in turn. The names are those of Hornwork's,
# Keras' and keras-nlp's layers. The pairs follow Shoeybi et al., 2019: a block's first product is
# split by its outputs and the second by its inputs, so that the block needs one sum over devices.
_RULES = [
    (r"(query|key|value|position)[_/]kernel", 3, (1,)),
    (r"(query|key|value|position|content)[_/]bias", 2, (0,)),
    (r"distance_table", 3, (1,)),
    (r"distance_bias", 2, (1,)),
    (r"(attention_)?output[_/]kernel", 3, (0,)),
    (r"(feed_forward_in|feedforward_intermediate_dense|logits)/kernel", 2, (1,)),
    (r"(feed_forward_in|feedforward_intermediate_dense|logits)/bias", 1, (0,)),
    (r"(feed_forward_out|feedforward_output_dense)/kernel", 2, (0,)),
    # Rows that do not divide evenly are split by width. A margin head shards its own centers.
    (r"embeddings|centers", 2, (0, 1)),
]


class Layouts(keras.distribution.ModelParallel):
    """Shards the weights that match a rule and divide evenly, and replicates the rest."""

    def __init__(self, mesh: keras.distribution.DeviceMesh) -> None:
        super().__init__(
            layout_map=keras.distribution.LayoutMap(mesh),
            batch_dim_name="batch",
            auto_shard_dataset=False,
        )

    def get_variable_layout(self, variable: keras.Variable) -> keras.distribution.TensorLayout:
        axis = split_axis(variable, self.device_mesh.shape[1])
        if axis is None:
            return super().get_variable_layout(variable)
        axes = ["model" if n == axis else None for n in range(len(variable.shape))]
        return keras.distribution.TensorLayout(axes, self.device_mesh)


def split_axis(variable: keras.Variable, shards: int) -> int | None:
    for pattern, rank, axes in _RULES if shards > 1 else []:
        if len(variable.shape) == rank and re.search(f"(^|/)({pattern})$", variable.path):
            return next((axis for axis in axes if variable.shape[axis] % shards == 0), None)
    return None
