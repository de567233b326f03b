"""The flags that say how any task is optimised."""

import dataclasses

from hornwork.flags.fields import Flags, flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe(Flags):
    epochs: int = flag(30, "Passes over the training data.", at_least=1)
    batch_size: int = flag(
        64, "Examples in a step, over all devices.", at_least=1, also_for=("evaluate", "predict")
    )
    learning_rate: float = flag(0.003, "The schedule's highest rate.", above=0)
    warmup: float = flag(
        0.1, "The share of the steps over which the rate rises.", at_least=0, below=1
    )
    weight_decay: float = flag(0.05, "Decoupled; biases and norms are left out.", at_least=0)
