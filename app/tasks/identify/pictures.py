"""Pictures of an embedding space."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox, OffsetImage
from sklearn.manifold import TSNE

from hornwork.data.images.image_set import ImageSet
from hornwork.metrics.identity import nearest_others
from hornwork.report.sections import Section, card, cards, plot

_MAPPED_CLASSES = 20
_MAPPED_PER_CLASS = 40
_QUERIES = 5
_NEIGHBOURS = 6


def layout(examples: ImageSet, embeddings: np.ndarray) -> Section:
    """A t-SNE map of some identities, each marked by one of its images."""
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
                in_layout=False,  # The layout would measure it before the axes have their limits.
            )
        )
    axes.margins(0.1)
    axes.set_axis_off()
    note = f"t-SNE of {len(rows)} validation images of {len(classes)} identities."
    return Section("Embeddings", note, plot(figure, note))


def neighbours(examples: ImageSet, embeddings: np.ndarray, nearest: np.ndarray) -> list[Section]:
    """The nearest others of some random queries, and of those that are most surely wrong."""
    labels, count = examples.labels, min(_NEIGHBOURS, len(examples) - 1)

    def picture(row: int, caption: str, style: str = "") -> str:
        entry = examples.entries[row]
        return card(examples.pixels([row])[0], entry.name, [entry.class_name, caption], style)

    def line(query: int) -> str:
        found = [picture(query, "query")]
        for row in nearest_others(embeddings, count, np.array([query]))[0]:
            style = "right" if labels[row] == labels[query] else "wrong"
            found.append(picture(row, f"cosine {embeddings[query] @ embeddings[row]:.2f}", style))
        return cards(found)

    queries = np.flatnonzero(np.bincount(labels)[labels] > 1)
    wrong = queries[labels[nearest[queries]] != labels[queries]]
    wrong = wrong[np.argsort(-(embeddings[wrong] * embeddings[nearest[wrong]]).sum(axis=1))]
    sample = np.random.default_rng(0).permutation(queries)[:_QUERIES]
    return [
        Section(
            "Nearest neighbours",
            "Random queries. Green is the same identity and red another.",
            "".join(map(line, sample)),
        ),
        Section(
            "Worst mistakes",
            f"{len(wrong):,} of {len(queries):,} queries are nearest to another identity.",
            "".join(map(line, wrong[:_QUERIES])),
        ),
    ]
