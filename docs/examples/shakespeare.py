"""A small Transformer that predicts the next character, and then writes on by itself."""

import time
from pathlib import Path

import numpy as np
from common import parse_arguments

import layerkit as lk
from layerkit import layers

CONTEXT, WIDTH, HEADS, BLOCKS, BATCH, STEPS = 64, 128, 4, 4, 12, 200

arguments = parse_arguments(__doc__, data="shakespeare.txt", epochs=10)
letters, text = np.unique(list(Path(arguments.path).read_text("utf-8")), return_inverse=True)
windows = np.lib.stride_tricks.sliding_window_view(text.astype(np.int32), CONTEXT + 1)
split = len(text) * 9 // 10
starts = np.random.default_rng(arguments.seed).choice(
    split - CONTEXT, BATCH * STEPS * arguments.epochs
)
training, held_out = windows[starts], windows[split::CONTEXT]


class Positions(layers.Layer):
    def build(self, shape):
        self.table = self.add_weight(shape[1:], "random_normal")

    def call(self, x):
        return x + self.table


inputs = lk.Input((CONTEXT,), dtype="int32")
x = Positions()(layers.Embedding(len(letters), WIDTH, "random_normal")(inputs))
for _ in range(BLOCKS):
    h = layers.LayerNormalization()(x)
    x += layers.MultiHeadAttention(HEADS, WIDTH // HEADS)(h, h, use_causal_mask=True)
    x += layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "relu")(layers.LayerNormalization()(x)))
model = lk.Model(inputs, layers.Dense(len(letters), "softmax")(layers.LayerNormalization()(x)))

rate = lk.optimizers.schedules.CosineDecay(
    1e-5, STEPS * arguments.epochs - 100, alpha=0.05, warmup_target=2e-3, warmup_steps=100
)
optimizer = lk.optimizers.Adam(rate, beta_2=0.99)
model.compile(optimizer, "sparse_categorical_crossentropy", engine=arguments.engine)
start = time.perf_counter()
history = model.fit(
    training[:, :-1], training[:, 1:], BATCH, arguments.epochs, verbose=0, steps_per_epoch=STEPS
)
print(f"Trained in {time.perf_counter() - start:.1f} s on the {model.engine} engine")
print(f"Validation loss: {model.evaluate(held_out[:, :-1], held_out[:, 1:], verbose=0):.3f}")
history.plot(arguments.plot)

written, random = list(held_out[0]), np.random.default_rng(arguments.seed)
for _ in range(300):
    chances = model.predict(np.array([written[-CONTEXT:]]))[0, -1]
    written.append(random.choice(len(letters), p=chances / chances.sum()))
print("".join(letters[written]))
