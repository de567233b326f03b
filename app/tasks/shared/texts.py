"""The text tasks' tokenizers, and the texts that their `predict` takes."""

from collections.abc import Callable, Sequence
from pathlib import Path

from hornwork.core.errors import UserError
from hornwork.core.run_directory import Run
from hornwork.data.split_readers import RowMetadata
from hornwork.data.text import text_files, tokens
from hornwork.networks.text_encoder import is_pretrained, preset_tokenizer
from hornwork.tasks.options.texts import EncoderTask, TokenTask


class TokenMetadata(RowMetadata):
    tokenizer: tokens.Record


def tokenizer_of(metadata: TokenMetadata) -> tokens.Tokenizer:
    return tokens.tokenizer(metadata["tokenizer"])


def learn_tokens(task: TokenTask, texts: Sequence[str], keep_spaces: bool = False) -> tokens.Record:
    if task.init_from and (record := Run(task.init_from).read_record().get("tokenizer")):
        return record  # The loaded embeddings are valid only for these ids.
    if task.tokens == "characters":
        return tokens.learn_characters(texts, task.vocabulary_size)
    return tokens.learn_subwords(texts, task.vocabulary_size, keep_spaces)


def texts_in(inputs: Sequence[str], read: Callable[[Path], list]) -> list:
    """Return the texts to predict for. An input that names a file is replaced by `read(path)`."""
    if not inputs:
        raise UserError("Give a text or a file to predict for.")
    texts: list = []
    for given in inputs:
        contents = read(Path(given).expanduser()) if text_files.names_file(given) else [given]
        if not contents:
            raise UserError(f"{given} holds no text.")
        texts += contents
    return texts


def tokenizer_for(
    task: EncoderTask, texts: Sequence[str], stored: TokenMetadata | None
) -> tokens.Record:
    if not is_pretrained(task):
        return learn_tokens(task, texts)
    return stored["tokenizer"] if stored else preset_tokenizer(task.encoder)
