"""The flags of a search. It imports no Keras."""

import dataclasses

from hornwork.flags.fields import RESUME, Flags, flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search(Flags):
    max_flops: float = flag(
        20e6, "The most FLOPs for one image, at two for each multiply-add.", above=0
    )
    trials: int = flag(
        20, "How many networks to train, with those of all workers.", at_least=1, also_for=RESUME
    )
    strategy: str = flag("annealing", "How to choose a network.", choices=("annealing", "random"))
    temperature: float = flag(
        0.02, "At first, annealing accepts this drop in top1 with probability 1/e.", above=0
    )
    cooling: float = flag(0.9, "Each trial multiplies --temperature by this.", above=0, at_most=1)
    storage: str = flag(
        "", "The URL of an Optuna database. By default, a file in --run_dir.", also_for=RESUME
    )
