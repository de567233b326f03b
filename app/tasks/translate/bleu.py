"""BLEU by sacrebleu (Post, 2018), with a tokenizer that suits the language."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from hornwork.core import extras
from hornwork.core.errors import UserError
from hornwork.training.headline import bootstrap

# sacrebleu's defaults for Japanese and Korean need MeCab, so they are used only on request.
_BY_LANGUAGE = {
    **dict.fromkeys(("zh", "zho", "chi", "cn", "cmn", "yue"), "zh"),
    **dict.fromkeys(("ja", "jpn", "jp", "ko", "kor", "th", "tha", "lo", "km", "my", "bo"), "char"),
}
_HAN = re.compile("[\u3400-\u9fff]")
_OTHERS_WITHOUT_SPACES = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff]")


def _tokenizer_for(language: str, references: Sequence[str]) -> str:
    """Choose by the language code, or by the references' script if the code is not listed."""
    if name := _BY_LANGUAGE.get(re.split("[-_]", language.lstrip(".").lower())[0]):
        return name
    text = "".join("".join(references).split())
    han, others = (len(x.findall(text)) for x in (_HAN, _OTHERS_WITHOUT_SPACES))
    if 2 * (han + others) <= len(text):
        return "13a"
    return "char" if 10 * others > han else "zh"


def _metric(references: Sequence[str], language: str, tokenizer: str) -> Any:
    library = extras.require("sacrebleu", "nlp", "BLEU")
    name = _tokenizer_for(language, references) if tokenizer == "auto" else tokenizer
    try:
        return library.BLEU(force=True, tokenize=name, references=[references])
    except RuntimeError:
        raise UserError(
            f"--bleu_tokenizer={name} needs: pip install 'sacrebleu[{name[:2]}]'"
        ) from None


def score(
    hypotheses: Sequence[str], references: Sequence[str], language: str, tokenizer: str
) -> float:
    return _metric(references, language, tokenizer).corpus_score(hypotheses, None).score


def interval(
    hypotheses: Sequence[str],
    references: Sequence[str],
    language: str,
    tokenizer: str,
    groups: np.ndarray,
) -> tuple[float, float] | None:
    """Return the 95% interval of `score`, by resampling the sentences' n-gram counts."""

    def of_sums(sums: np.ndarray) -> float:
        *ngrams, length, reference_length = sums.astype(int).tolist()
        counts = ngrams[: metric.max_ngram_order], ngrams[metric.max_ngram_order :]
        return metric.compute_bleu(*counts, length, reference_length, metric.smooth_method).score

    metric = _metric(references, language, tokenizer)
    scores = (metric.corpus_score([x], [[y]]) for x, y in zip(hypotheses, references, strict=True))
    statistics = np.array([[*x.counts, *x.totals, x.sys_len, x.ref_len] for x in scores])
    return bootstrap(statistics, of_sums, groups)


def signature(references: Sequence[str], language: str, tokenizer: str) -> str:
    return f"BLEU's signature is {_metric(references, language, tokenizer).get_signature()}."
