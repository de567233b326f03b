"""How a language model chooses its next token, and when it stops."""

from typing import Any

from hornwork.core import extras
from hornwork.core.errors import UserError
from hornwork.data.text import tokens
from hornwork.models.text import decoding

# The limit on prompt plus continuation. Their mask, unlike their scores, is length × length.
LONGEST = 8192


def build_sampler(
    name: str, beams: int, top_k: int, top_p: float, temperature: float, vocabulary_size: int
) -> Any:
    samplers = extras.require("keras_nlp", "nlp", "Generating text").samplers
    options = {"seed": 0, "temperature": temperature}
    match name:
        case "beam":
            return decoding.beam_sampler(beams)
        case "top_k":
            return samplers.TopKSampler(min(top_k, vocabulary_size), **options)
        case "top_p":
            return samplers.TopPSampler(top_p, vocabulary_size, **options)
    return samplers.GreedySampler()


def stop_id(stop: str, tokenizer: tokens.Tokenizer) -> int | None:
    if not stop:
        return None
    (ids,) = tokens.encode_all(tokenizer, [stop.replace(r"\n", "\n")])
    if len(ids) != 1 or ids[0] == tokens.UNKNOWN:
        raise UserError(f"--stop={stop} must be one token of the run's vocabulary.")
    return int(ids[0])
