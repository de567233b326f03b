"""Made-up images, which a tiny network can tell apart by colour."""

import numpy as np
from PIL import Image

COLOURS = {"<b>red & co": (220, 20, 20), "=1+$x_$": (20, 220, 20), "blé 青": (20, 20, 220)}
TINY = {
    "image_size": 8,
    "width": 4,
    "blocks": (1,),
    "epochs": 12,
    "batch_size": 6,
    "learning_rate": 0.03,
}
TINY_FLAGS = ["--image_size=8", "--width=4", "--blocks=1", "--non_local_after=1", "--epochs=2"]


def write_classes(root, count, colours=COLOURS, seed=0):
    rng = np.random.default_rng(seed)
    for name, colour in colours.items():
        (root / name).mkdir(parents=True)
        for number in range(count):
            pixels = colour + rng.integers(-20, 20, (10, 12, 3))
            Image.fromarray(pixels.astype("uint8")).save(root / name / f"<i>{number}.png")
    return root
