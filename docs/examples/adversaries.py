"""A small generative adversarial network on MNIST. The model is in own_steps.py."""

import time

from common import mnist_rows, parse_arguments, save_digits
from own_steps import Adversaries

import layerkit as lk

arguments = parse_arguments(__doc__, data="a folder with MNIST's four IDX files", epochs=40)
(train, _), _ = mnist_rows(arguments.path)

model = Adversaries()
optimizers = [lk.optimizers.Adam(5e-4, beta_1=0.5) for _ in range(2)]
model.compile(*optimizers, engine=arguments.engine)
start = time.perf_counter()
history = model.fit(train, batch_size=50, epochs=arguments.epochs)
print(f"Trained in {time.perf_counter() - start:.1f} s on the {model.engine} engine")
drawn = model.draw(5000)
for name, measure in ("mean", lambda x: x.mean(axis=0)), ("spread", lambda x: x.std(axis=0)):
    error = abs(measure(drawn) - measure(train)).mean()
    print(f"Each pixel's {name} differs from that in real digits by {error:.3f}")
history.plot(arguments.plot)
save_digits(drawn[:64], "digits.png")
