"""A variational autoencoder on MNIST. The model is in own_steps.py."""

import time

from common import mnist_rows, parse_arguments, save_digits
from own_steps import Autoencoder

import layerkit as lk

arguments = parse_arguments(__doc__, data="a folder with MNIST's four IDX files", epochs=20)
(train, _), (test, _) = mnist_rows(arguments.path)

model = Autoencoder()
model.compile(optimizer="adam", engine=arguments.engine)
start = time.perf_counter()
history = model.fit(train, batch_size=100, epochs=arguments.epochs)
print(f"Trained in {time.perf_counter() - start:.1f} s on the {model.engine} engine")
print(f"Negative evidence lower bound: {history.history['loss'][-1]:.1f} nats an image")
print(f"Error of a test image's copy: {abs(model.predict(test) - test).mean():.4f} a pixel")
history.plot(arguments.plot)
save_digits(model.decoder(lk.random.normal((64, 16))), "digits.png")
