"""A physics-informed network for a damped oscillator. The model is in own_steps.py."""

import time

import numpy as np
from common import parse_arguments
from own_steps import Oscillator

import layerkit as lk

arguments = parse_arguments(__doc__, data=None, epochs=600)
times = np.linspace(0, 1, 4096)[:, None]

model = Oscillator()
rate = lk.optimizers.schedules.CosineDecay(0.01, decay_steps=32 * arguments.epochs)
model.compile(lk.optimizers.Adam(rate), engine=arguments.engine)
start = time.perf_counter()
history = model.fit(times, batch_size=128, epochs=arguments.epochs, verbose=0)
print(f"Trained in {time.perf_counter() - start:.1f} s on the {model.engine} engine")
between = np.linspace(0, 1, 1001)[:, None]
print(f"Largest error: {abs(model.predict(between) - model.exact(between)).max():.1e}")
history.plot(arguments.plot)
