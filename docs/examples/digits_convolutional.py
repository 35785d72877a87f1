"""The convolutional network of chapter 6 of Nielsen's book, its filters, and what it misreads."""

import time
from pathlib import Path

import numpy as np
from common import parse_arguments
from matplotlib.figure import Figure

import layerkit as lk
from layerkit import layers

arguments = parse_arguments(__doc__, data="a folder with MNIST's four IDX files", epochs=3)
(x, y), (x_test, y_test) = [
    (images[..., None] / np.float32(255), digits)
    for images, digits in lk.datasets.mnist.load_data(arguments.path)
]

model = lk.Sequential(
    [
        lk.Input((28, 28, 1)),
        layers.Conv2D(20, 5, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Conv2D(40, 5, activation="relu"),
        layers.MaxPooling2D(2),
        layers.Flatten(),
        layers.Dense(100, activation="relu"),
        layers.Dense(10, activation="softmax"),
    ]
)
# The book runs plain SGD for 60 epochs. A rate that rises and then falls to zero needs far fewer.
BATCH_SIZE = 64
steps = arguments.epochs * len(x) // BATCH_SIZE
rate = lk.optimizers.schedules.CosineDecay(
    0.0, decay_steps=steps * 9 // 10, warmup_target=0.005, warmup_steps=steps // 10
)
# Smoothed labels keep the network from growing ever surer of the digits that it already reads.
loss = lk.losses.CategoricalCrossentropy(label_smoothing=0.1)
model.compile(lk.optimizers.Adam(rate), loss, engine=arguments.engine)

start = time.perf_counter()
history = model.fit(x, np.eye(10)[y], batch_size=BATCH_SIZE, epochs=arguments.epochs)
print(f"Trained in {time.perf_counter() - start:.1f} s on the {model.engine} engine")
read_as = model.predict(x_test, verbose=0).argmax(axis=1)
print(f"Test accuracy after the last epoch: {np.mean(read_as == y_test):.2%}")
history.plot(arguments.plot)


def save_gallery(name, heading, images, captions, **colours):
    """Draw the images ten to a row, in a file beside the loss plot."""
    rows = max(1, -(-len(images) // 10))
    figure = Figure(figsize=(9, 0.4 + rows), layout="constrained")
    figure.suptitle(heading)
    for place, (image, caption) in enumerate(zip(images, captions, strict=True), 1):
        axes = figure.add_subplot(rows, 10, place, xticks=[], yticks=[])
        axes.imshow(image, **colours)
        axes.set_title(caption, size=9)
    figure.savefig(path := Path(arguments.plot).with_name(name))
    print(f"Saved {path}")


filters = np.moveaxis(model.get_weights()[0][:, :, 0], -1, 0)
limit = np.abs(filters).max()
heading = "The first layer's filters: red is positive, blue negative"
save_gallery("filters.png", heading, filters, range(1, 21), cmap="RdBu_r", vmin=-limit, vmax=limit)

misread = np.flatnonzero(read_as != y_test)
shown = misread[:100]
heading = f"Misread test digits ({len(shown)} of {len(misread)}): label → prediction"
captions = [f"{y_test[row]} → {read_as[row]}" for row in shown]
save_gallery("misread.png", heading, x_test[shown, ..., 0], captions, cmap="gray_r")
