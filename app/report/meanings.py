"""A sentence on what each score means."""

import re

# By a regular expression for the score's whole name.
_MEANINGS = {
    "loss": "The mean loss on the scored data. Lower is better.",
    "accuracy|top1": "The fraction of predictions that are right.",
    "top5": "The fraction of examples whose class is among the five most probable.",
    "balanced_accuracy": "The mean of each class's recall, so that rare classes count fully.",
    "macro_f1": "The mean of each class's F1, the harmonic mean of its precision and recall.",
    "auc": "The chance that an example of a class outranks one of another class. 0.5 is chance.",
    "calibration_error": "How far the top probability is from the accuracy, on average. 0 is best.",
    "rmse": "The root mean squared error, in the target's units.",
    "mae": "The mean absolute error, in the target's units.",
    "r2": "The fraction of the target's variance that is explained. Predicting the mean gives 0.",
    "pearson": "The correlation of the predictions with the targets. 1 is best.",
    "semantic_top1": "The accuracy over all levels of the hierarchy that each label has.",
    "f1": "The harmonic mean of precision and recall, or macro_f1 for texts of over two classes.",
    "precision": "The fraction of the predicted boxes, entities or links that are right.",
    "recall": "The fraction of the true boxes, entities or links that are found.",
    "string_match_f1": "The F1 of picking the tables and columns that the question's words name.",
    "recall_at_1": "The fraction of queries whose nearest neighbor has the same identity.",
    "mean_ap": "The mean average precision of ranking the images for each query. 1 is best.",
    "roc_auc": "The chance that a positive pair or pixel outranks a negative one. 0.5 is chance.",
    r"tar_at_far_[\d.e-]+": "The fraction of genuine pairs accepted at this false accept rate.",
    "eer": "The error rate where false accepts and false rejects are equally likely. 0 is best.",
    "threshold": "The cosine that accepts the most genuine pairs within --false_accept_rate.",
    "tar_at_threshold": "The fraction of genuine pairs that the run's threshold accepts.",
    "far_at_threshold": "The fraction of impostor pairs that the run's threshold accepts.",
    "mean_iou": "The mean of each class's intersection over union of true and predicted pixels.",
    "mean_dice": "The mean of each class's Dice coefficient, which is the F1 of its pixels.",
    "mean_accuracy": "The mean of each class's fraction of pixels that are predicted right.",
    "pixel_accuracy": "The fraction of labeled pixels that are predicted right.",
    "kappa": "Cohen's kappa: the pixel accuracy, rescaled so that chance is 0 and 1 is best.",
    "pck": "The fraction of keypoints whose error is at most a fifth of the box's longer side.",
    "oks_ap": "COCO's average precision, over keypoint similarities (OKS) from 0.5 to 0.95.",
    "oks_ap50": "COCO's average precision, where a pose needs a keypoint similarity of 0.5.",
    "oks_ap75": "COCO's average precision, where a pose needs a keypoint similarity of 0.75.",
    "bits_per_character": "The bits that the model needs to encode a character. Lower is better.",
    "perplexity": "The effective number of choices that the model leaves for a token. 1 is best.",
    "bleu": "The overlap of the translations' n-grams with the references', from 0 to 100.",
    "average_lagging": "The mean number of source tokens by which the translation trails.",
    r"hit_rate_at_\d+": "The fraction of users whose next item is among this many recommendations.",
    r"ndcg_at_\d+": "The hit rate, where a hit counts less the lower it is ranked. 1 is best.",
    r"popularity_hit_rate_at_\d+": "The hit rate of recommending the most popular items.",
    "recognised": "The fraction of outputs whose class or domain a simple classifier confirms.",
    "real_recognised": "The accuracy on real images of the classifier behind recognised.",
    "diversity": "The distance between the nearest samples of a class. Real images give about 1.",
    "novelty": "The distance from a sample to the nearest real image. Copies give 0, new images 1.",
    "coverage_error": "The distance from a real image to the nearest sample. About 1 is ideal.",
    "edge_correlation": "The correlation of an image's edges with its translation's. 1 keeps all.",
    "cycle_error": "A pixel's mean change after translating there and back, from 0 to 1.",
    "content_loss": "How far the result's content is from the input's. Lower is closer.",
    "style_loss": "How far the result's colors and textures are from the style's. Lower is closer.",
    "variation_loss": "How much the result's neighboring pixels differ. Lower is smoother.",
    "style_loss_ratio": "The result's style loss over the input's. An unchanged image gives 1.",
}
_BY_SUFFIX = {
    "low": "The lower end of the 95% interval of {}.",
    "high": "The upper end of the 95% interval of {}.",
    "baseline": "The {} of a trivial baseline.",
}


def meaning_of(score: str) -> str:
    """Return the sentence, or "" for a score that only a custom task has."""
    stem, _, suffix = score.rpartition("_")
    if suffix in _BY_SUFFIX and meaning_of(stem):
        return _BY_SUFFIX[suffix].format(stem)
    return next((text for name, text in _MEANINGS.items() if re.fullmatch(name, score)), "")
