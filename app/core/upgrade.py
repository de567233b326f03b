"""Upgrades older run and checkpoint formats. No other module knows of those formats.

An upgrade happens in memory, each time a file is opened.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from hornwork.core.errors import UserError

_CLASSES = ("identify", "classify")
_BACKBONES = (*_CLASSES, "segment", "keypoints", "stylize", "detect_text")
_IMAGES = (*_BACKBONES, "generate", "translate_images")
_ROWS = ("classify_text", "tag", "translate", "regress", "recommend_social", "recommend_next")

# By task, the value that a flag has when a format 1 run.flags omits it. The earliest runs were
# written before these flags existed.
_FORMAT_1_DEFAULTS = {
    _CLASSES: (
        "repeats=1 backbone=resnet expansions= widths= kernel_sizes= stem_stride=0 stages=0 "
        "resize=stretch image_column= crop_area=1 color_jitter=0"
    ),
    (
        *_CLASSES,
        "classify_audio",
    ): "encoding=utf-8 labels= file_column= label_column= group_column=",
    (*_CLASSES, "segment"): (
        "head_first=false freeze_stages=0 freeze_norms=false backbone_rate=1 layer_decay=1"
    ),
    _BACKBONES: "pixel_mean= pixel_std=",
    _IMAGES: "white_level=0",
    (*_IMAGES, "classify_audio"): "check_files=false",
    _ROWS: "skip_bad_rows=false",
    ("identify",): (
        "pooling=flatten adaptive_margin=0 pair_loss=none images_per_identity=0 "
        "sparse_updates=false false_accept_rate=0.001 threshold=0"
    ),
    ("classify",): (
        "hierarchy= pooling=average rand_augment=0 cutout=0 mixup=0 cutmix=0 flip_average=false "
        "skip_alpha=0"
    ),
    ("segment",): "decoder_stride=0 patch_stride=0 head_epochs=10",
    ("translate",): "bleu_tokenizer=auto",
    ("regress", "recommend_next", "classify_text"): "date_order=auto",
    ("regress", "classify_text"): "group_column= time_column=",
    ("classify_text",): "decimal=auto",
    ("regress",): "number_scale=standard number_embedding=0 number_frequency=1 ensemble=1 trees=0",
}
# By task, the keys of run.json that format 2 renamed, at any depth.
_RENAMED_KEYS = {
    "translate_images": {"judge": "domain_classifier"},
    "tag": {"is_spelled": "is_character_level"},
    "regress": {"target": {"spread": "std"}},
    "recommend_social": {"stored_digest": "buffers_digest", "rating": {"spread": "std"}},
}


def upgrade_run(record: dict[str, Any], flags: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """Return the contents of run.json and the arguments of run.flags in the current format."""
    if record["format_version"] > 1:
        return record, list(flags)
    task = record.get("task", "")
    record = {**_renamed(record, _RENAMED_KEYS.get(task, {})), "format_version": 2}
    values = dict(flag.removeprefix("--").partition("=")[::2] for flag in flags)
    # Runs that predate --check_files read all files up front, and dropped the bad ones then.
    if values.get("skip_bad_files") == "true" and "check_files" not in values:
        record["omits_bad_files"] = True
    if task == "identify":
        flags = [x for x in flags if "hold_out_identities" not in x.partition("=")[0]]
        if values.get("patience", "0") != "0" and not values.get("monitor"):
            flags = [*flags, "--monitor=loss"]
    defaults = " ".join(x for tasks, x in _FORMAT_1_DEFAULTS.items() if task in tasks).split()
    return record, [*(f"--{x}" for x in defaults if x.partition("=")[0] not in values), *flags]


def _renamed(record: dict[str, Any], names: Any) -> dict[str, Any]:
    renamed = {}
    for key, value in record.items():
        if isinstance(new := names.get(key, key), dict):
            renamed[key] = _renamed(value, new)
        else:
            renamed[new] = value
    return renamed


@dataclasses.dataclass(frozen=True)
class _UnnamedArrays:
    """Format 1 stored each group of a checkpoint's arrays as a list, in its variables' order."""

    arrays: list

    def __len__(self) -> int:
        return len(self.arrays)

    def in_order(self, names: Sequence[str]) -> list:
        if len(names) != len(self.arrays):
            raise UserError(
                f"The checkpoint belongs to another model or optimizer: it has {len(self.arrays)} "
                f"arrays for {len(names)} variables."
            )
        return self.arrays


def upgrade_checkpoint(record: dict[str, Any], archive: Any) -> dict[str, Any] | None:
    """Return an older checkpoint's groups of arrays, or None if its format is current."""
    if record["format_version"] > 1:
        return None
    return {
        group: _UnnamedArrays([archive[f"{group}/{index}"] for index in range(count)])
        for group, count in record["arrays"].items()
    }
