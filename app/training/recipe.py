"""The flags that control optimization. Keras is imported lazily, as in `runtime`."""

import dataclasses
from typing import TYPE_CHECKING

from hornwork.flags.fields import RESUME, Flags, flag

if TYPE_CHECKING:
    import keras

    from hornwork.training.optimizer import ExactOptimizer


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe(Flags):
    """The optimizer, schedule, selection and checkpoints. Its fields are flags of every task."""

    epochs: int = flag(
        30, "The number of passes over the training data.", at_least=1, also_for=RESUME
    )
    batch_size: int = flag(
        64,
        "The global batch size: the number of examples in one step, over all devices.",
        at_least=1,
        also_for=("evaluate", "predict"),
    )
    optimizer: str = flag(
        "adamw",
        "The optimizer. conv_muon is AdamW, with Muon for the convolutions.",
        choices=("sgd", "adam", "adamw", "adadelta", "conv_muon"),
    )
    momentum: float = flag(0.9, "SGD's momentum, or Adam's β₁.", at_least=0, below=1)
    learning_rate: float = flag(0.003, "The peak learning rate.", above=0, also_for=RESUME)
    schedule: str = flag(
        "cosine",
        "The learning rate schedule.",
        choices=("cosine", "linear", "one_cycle", "noam", "constant"),
        also_for=RESUME,
    )
    warmup: float = flag(
        0.1,
        "The fraction of all updates over which the learning rate warms up.",
        at_least=0,
        below=1,
        also_for=RESUME,
    )
    weight_decay: float = flag(
        0.05,
        "The decoupled weight decay. Biases and normalization layers are exempt.",
        at_least=0,
        also_for=RESUME,
    )
    clip_norm: float = flag(
        0.0,
        "Clip gradients to this global norm. 0 turns clipping off.",
        at_least=0,
        also_for=RESUME,
    )
    accumulate: int = flag(1, "Average this many batches' gradients per update.", at_least=1)
    ema_momentum: float = flag(
        0.0,
        "Validate and save a moving average of the weights, with this momentum. 0 turns it off.",
        at_least=0,
        below=1,
    )
    monitor: str = flag(
        "",
        "Keep the weights of the epoch that is best on this validation metric. Empty keeps the "
        "last epoch, or the lowest loss with --patience.",
    )
    monitor_mode: str = flag(
        "auto",
        "Whether to minimize or maximize --monitor. auto decides by the metric's name.",
        choices=("auto", "min", "max"),
    )
    patience: int = flag(
        0,
        "Early stopping: stop after this many epochs without improvement in --monitor, or in the "
        "validation loss if that is empty. 0 turns it off.",
        at_least=0,
        also_for=RESUME,
    )
    checkpoint_steps: int = flag(
        0, "Also save a checkpoint every N steps. 0 turns it off.", at_least=0, also_for=RESUME
    )
    keep_checkpoints: int = flag(3, "How many checkpoints to keep.", at_least=1, also_for=RESUME)
    log_gradient_norms: bool = flag(False, "Record each layer's gradient norm.", also_for=RESUME)

    def build_schedule(self, steps: int) -> "keras.optimizers.schedules.LearningRateSchedule":
        """Return the learning rate schedule for a training of `steps` batches."""
        import keras

        from hornwork.training import schedules

        rate, updates = self.learning_rate, max(steps // self.accumulate, 1)
        warmup = min(round(self.warmup * updates), updates - 1)
        match self.schedule:
            case "cosine":
                return keras.optimizers.schedules.CosineDecay(
                    0.0, updates - warmup, warmup_target=rate, warmup_steps=warmup
                )
            case "one_cycle":
                return schedules.OneCycle(rate, updates, self.warmup)
            case "noam":
                return schedules.Noam(rate, max(warmup, 1))
        return schedules.Linear(rate, updates, warmup, rate if self.schedule == "constant" else 0)

    def build_optimizer(self, steps: int) -> "ExactOptimizer":
        """Return a new optimizer for a training of `steps` batches."""
        import keras

        from hornwork.training.muon import ConvMuon
        from hornwork.training.optimizer import ExactOptimizer

        cls, options = {
            "sgd": (keras.optimizers.SGD, {"momentum": self.momentum}),
            "adam": (keras.optimizers.Adam, {"beta_1": self.momentum}),
            "adamw": (keras.optimizers.AdamW, {"beta_1": self.momentum}),
            "adadelta": (keras.optimizers.Adadelta, {}),
            "conv_muon": (ConvMuon, {"beta_1": self.momentum}),
        }[self.optimizer]
        inner = cls(self.build_schedule(steps), weight_decay=self.weight_decay, **options)
        return ExactOptimizer(
            inner, self.clip_norm or None, self.accumulate, self.ema_momentum or None
        )
