"""Report sections on an embedding space."""

import functools

import numpy as np
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from sklearn.manifold import TSNE

from hornwork.data.images.image_set import ImageSet
from hornwork.metrics.identity import (
    Comparison,
    accept_rates,
    edge_cosines,
    nearest_edge,
    nearest_neighbors,
)
from hornwork.report.sections import Section, card, cards, plot

_MAPPED_CLASSES = 20
_MAPPED_PER_CLASS = 40
_QUERIES = 5
_NEIGHBORS = 6
_PAIRS = 4
_BARS = 80


def tsne_map(examples: ImageSet, embeddings: np.ndarray) -> Section:
    """Plot a t-SNE map of the largest identities, each marked with one of its images."""
    rng = np.random.default_rng(0)
    classes = np.argsort(-np.bincount(examples.labels), kind="stable")[:_MAPPED_CLASSES]
    groups = [
        rng.permutation(np.flatnonzero(examples.labels == x))[:_MAPPED_PER_CLASS] for x in classes
    ]
    rows = np.concatenate(groups)
    tsne = TSNE(perplexity=min(30, len(rows) / 4), max_iter=400, init="random", random_state=0)
    points = np.zeros((len(examples), 2))
    points[rows] = tsne.fit_transform(embeddings[rows])

    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.add_subplot()
    for index, group in enumerate(groups):
        color = f"C{index % 10}"
        axes.scatter(
            points[group, 0],
            points[group, 1],
            s=14,
            c=color,
            marker="o^"[index // 10],
            linewidths=0,
        )
        (pixels,) = examples.pixels(group[:1])
        example = OffsetImage(pixels, zoom=20 / max(pixels.shape))
        axes.add_artist(
            AnnotationBbox(
                example,
                tuple(np.median(points[group], axis=0)),
                xybox=(24, 10),
                boxcoords="offset points",
                pad=0.1,
                bboxprops={"edgecolor": color, "linewidth": 2},
                in_layout=False,  # Layout would measure the box before the axis limits are set.
            )
        )
    axes.margins(0.1)
    axes.set_axis_off()
    note = f"t-SNE of {len(rows)} validation images of {len(classes)} identities."
    return Section("Embeddings", note, plot(figure, note))


def neighbors(examples: ImageSet, embeddings: np.ndarray, comparison: Comparison) -> list[Section]:
    """Show the nearest neighbors of random queries, and of the most confident mistakes."""
    labels, count = examples.labels, min(_NEIGHBORS, len(examples) - 1)

    picture = functools.partial(_picture, examples)

    def line(query: int) -> str:
        figures = [picture(query, "query")]
        for row in nearest_neighbors(embeddings, count, np.array([query]))[0]:
            style = "right" if labels[row] == labels[query] else "wrong"
            figures.append(picture(row, f"cosine {embeddings[query] @ embeddings[row]:.2f}", style))
        return cards(figures)

    queries = np.flatnonzero(np.bincount(labels)[labels] > 1)
    wrong, nearest = queries[~comparison.is_nearest_genuine[queries]], comparison.nearest_impostor
    wrong = wrong[np.argsort(-(embeddings[wrong] * embeddings[nearest[wrong]]).sum(axis=1))]
    sample = np.random.default_rng(0).permutation(queries)[:_QUERIES]
    return [
        Section(
            "Nearest neighbors",
            "Random queries. A green neighbor has the query's identity, and a red one does not.",
            "".join(map(line, sample)),
        ),
        Section(
            "Worst mistakes",
            f"{len(wrong):,} of {len(queries):,} queries are nearest to another identity.",
            "".join(map(line, wrong[:_QUERIES])),
        ),
    ]


def _picture(examples: ImageSet, row: int, caption: str, style: str = "") -> str:
    entry = examples.entries[row]
    return card(examples.pixels([row])[0], entry.name, [entry.class_name, caption], style)


def verification(histograms: np.ndarray, threshold: float) -> Section:
    """Plot the ROC and the cosines of genuine and impostor pairs, with the threshold marked."""
    edges, (far, tar) = edge_cosines(), accept_rates(histograms)
    at, (impostor_pairs, genuine_pairs) = nearest_edge(threshold), histograms.sum(axis=1)
    figure = Figure(figsize=(9.4, 3.6), layout="constrained")
    roc, histogram = figure.subplots(1, 2, width_ratios=(2, 3))
    min_rate = 0.5 / impostor_pairs  # A log axis cannot show a rate of 0.
    roc.semilogx(np.maximum(far, min_rate), tar)
    roc.plot(max(far[at], min_rate), tar[at], "ko", label="threshold")
    roc.set(xlabel="false-accept rate", ylabel="true-accept rate", ylim=(0, 1.03))
    bars = np.linspace(edges[1:][histograms.any(axis=0)].min(), 1, _BARS + 1)
    kinds = [("impostor pairs", "C3"), ("genuine pairs", "C2")]
    for counts, (label, color) in zip(histograms, kinds, strict=True):
        fractions, _ = np.histogram(edges[1:], bars, weights=counts / counts.sum())
        histogram.stairs(fractions, bars, fill=True, alpha=0.5, color=color, label=label)
    histogram.axvline(threshold, color="k", label="threshold")
    histogram.set(xlabel="cosine", ylabel="fraction of pairs")
    for axes, location in [(roc, "lower right"), (histogram, "best")]:
        axes.legend(frameon=False, loc=location)
        axes.spines[["top", "right"]].set_visible(False)
    note = (
        f"The threshold of {threshold:.3f} accepts {tar[at]:.1%} of the {genuine_pairs:,} genuine "
        f"pairs, and {round(far[at] * impostor_pairs):,} of the {impostor_pairs:,} impostor pairs."
    )
    return Section("Verification", note, plot(figure, "The ROC, and the cosines of pairs"))


def hardest_pairs(examples: ImageSet, embeddings: np.ndarray, comparison: Comparison) -> Section:
    def line(rows: np.ndarray, others: np.ndarray, sign: int, style: str) -> str:
        pairs = np.unique(np.sort(np.c_[rows, others[rows]], axis=1), axis=0)
        cosines = (embeddings[pairs[:, 0]] * embeddings[pairs[:, 1]]).sum(axis=1)
        return cards(
            _picture(examples, row, f"pair {number}: {cosines[n]:.2f}", style)
            for number, n in enumerate(np.argsort(sign * cosines)[:_PAIRS], 1)
            for row in pairs[n]
        )

    queries = np.flatnonzero(~np.isnan(comparison.average_precisions))
    impostor = line(np.arange(len(examples)), comparison.nearest_impostor, -1, "wrong")
    genuine = line(queries, comparison.farthest_genuine, 1, "right")
    note = (
        "The most similar impostor pairs (red) and the least similar genuine pairs (green), with "
        "their cosines. Mislabeled images tend to appear here."
    )
    return Section("Hardest pairs", note, impostor + genuine)
