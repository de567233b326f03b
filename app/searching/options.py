"""The flags of a search. It imports no Keras."""

import dataclasses

from hornwork.flags.fields import Flags, flag

_RESUME = ("resume",)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search(Flags):
    max_flops: float = flag(
        20e6, "For one image, at two for each multiply-add of the convolutions.", above=0
    )
    trials: int = flag(
        20, "How many networks to train, with those of all workers.", at_least=1, also_for=_RESUME
    )
    strategy: str = flag("annealing", "How the next is chosen.", choices=("annealing", "random"))
    temperature: float = flag(
        0.02, "At first, a loss of this much top1 is accepted with chance 1/e.", above=0
    )
    cooling: float = flag(0.9, "The temperature's factor for each trial.", above=0, at_most=1)
    storage: str = flag(
        "", "An Optuna database URL. By default, a journal file in --run_dir.", also_for=_RESUME
    )
