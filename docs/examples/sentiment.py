"""A GRU reads a sentence from a film review both ways, and says whether it is favourable."""

from collections import Counter
from pathlib import Path

import numpy as np
from common import parse_arguments

import layerkit as lk
from layerkit import layers

WORDS, LENGTH = 10_000, 40

arguments = parse_arguments(__doc__, data="the folder of rt-polarity.pos and .neg", epochs=2)
pairs = [
    (line.split(), label)
    for label, suffix in enumerate(["neg", "pos"])
    for line in Path(arguments.path, f"rt-polarity.{suffix}").read_text("cp1252").split("\n")
    if line
]
order = np.random.default_rng(0).permutation(len(pairs))
training, held_out = np.split(order, [len(order) * 9 // 10])
counts = Counter(word for row in training for word in pairs[row][0])
numbers = {word: n for n, (word, _) in enumerate(counts.most_common(WORDS - 2), 2)}  # 0 is padding
x = lk.utils.pad_sequences([[numbers.get(w, 1) for w in words] for words, _ in pairs], LENGTH)
y = np.array([label for _, label in pairs])

model = lk.Sequential(
    [
        lk.Input((LENGTH,), dtype="int32"),
        layers.Embedding(WORDS, 32, mask_zero=True),
        layers.Dropout(0.3),
        layers.Bidirectional(layers.GRU(32, return_sequences=True)),
        layers.GlobalAveragePooling1D(),
        layers.Dense(1, "sigmoid"),
    ]
)
model.compile("adam", "binary_crossentropy", metrics=["accuracy"], engine=arguments.engine)
history = model.fit(x[training], y[training], epochs=arguments.epochs, verbose=0)
print(f"Held-out accuracy: {model.evaluate(x[held_out], y[held_out], verbose=0)[1]:.1%}")
history.plot(arguments.plot)
