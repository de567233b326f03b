"""The flags of a search. This module does not import Keras."""

import dataclasses

from hornwork.flags.fields import RESUME, Flags, flag


@dataclasses.dataclass(frozen=True, kw_only=True)
class Search(Flags):
    max_flops: float = flag(
        20e6, "The limit on a network's FLOPs per image. A multiply-add counts as two.", above=0
    )
    trials: int = flag(
        20, "The total number of networks to train, over all workers.", at_least=1, also_for=RESUME
    )
    strategy: str = flag(
        "annealing",
        "How each trial chooses its network: simulated annealing or random search.",
        choices=("annealing", "random"),
    )
    temperature: float = flag(
        0.02,
        "The initial annealing temperature: a drop of this size in top1 is accepted with "
        "probability 1/e.",
        above=0,
    )
    cooling: float = flag(
        0.9, "The factor that multiplies --temperature after each trial.", above=0, at_most=1
    )
    storage: str = flag(
        "", "The URL of an Optuna database. Empty means a file in --run_dir.", also_for=RESUME
    )
