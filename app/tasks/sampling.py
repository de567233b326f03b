"""The flags that say how a language model goes on from a prompt."""

import dataclasses
from typing import Any

from hornwork import extras
from hornwork.data import tokens
from hornwork.errors import UserError
from hornwork.flags.fields import Flags, flag
from hornwork.models.text import decoding

_ANY_TIME = ("predict", "resume")
# Prompt and continuation together. Their mask, unlike their scores, is length × length.
LONGEST = 8192


@dataclasses.dataclass(frozen=True, kw_only=True)
class Sampling(Flags):
    sampler: str = flag(
        "greedy",
        "How each token is chosen.",
        choices=("greedy", "beam", "top_k", "top_p"),
        also_for=_ANY_TIME,
    )
    max_tokens: int = flag(
        200, "The most tokens to add.", at_least=1, below=LONGEST, also_for=_ANY_TIME
    )
    stop: str = flag("", r"The token that ends a text; \n is a line's end.", also_for=_ANY_TIME)
    beams: int = flag(4, "For beam, the texts kept.", at_least=1, at_most=64, also_for=_ANY_TIME)
    top_k: int = flag(10, "For top_k, the tokens drawn from.", at_least=1, also_for=_ANY_TIME)
    top_p: float = flag(
        0.9,
        "For top_p, the probability of the tokens drawn from.",
        above=0,
        at_most=1,
        also_for=_ANY_TIME,
    )
    temperature: float = flag(
        1.0, "For top_k and top_p, what divides the logits.", above=0, also_for=_ANY_TIME
    )
    sample_seed: int = flag(0, "For top_k and top_p.", at_least=0, also_for=_ANY_TIME)

    def build_sampler(self, vocabulary_size: int) -> Any:
        samplers = extras.require("keras_nlp", "nlp", "Generating text").samplers
        drawing = {"seed": 0, "temperature": self.temperature}
        match self.sampler:
            case "beam":
                return decoding.beam_sampler(self.beams)
            case "top_k":
                return samplers.TopKSampler(min(self.top_k, vocabulary_size), **drawing)
            case "top_p":
                return samplers.TopPSampler(self.top_p, vocabulary_size, **drawing)
        return samplers.GreedySampler()

    def stop_id(self, tokenizer: tokens.Tokenizer) -> int | None:
        if not self.stop:
            return None
        (ids,) = tokens.encode_all(tokenizer, [self.stop.replace(r"\n", "\n")])
        if len(ids) != 1 or ids[0] == tokens.UNKNOWN:
            raise UserError(f"--stop={self.stop} must be one token of the run's vocabulary.")
        return int(ids[0])
