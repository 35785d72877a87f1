"""Three models with a loss or a step of their own. The scripts beside this file train them."""

import numpy as np

import layerkit as lk
from layerkit import layers, ops


class Autoencoder(lk.Model):
    """A variational autoencoder: each image becomes a Gaussian, and a draw from it the image."""

    def __init__(self, latent=16, hidden=256, **options):
        super().__init__(**options)
        self.encoder = lk.Sequential([layers.Dense(hidden, "relu"), layers.Dense(2 * latent)])
        self.decoder = lk.Sequential([layers.Dense(hidden, "relu"), layers.Dense(784, "sigmoid")])
        self.seeds = lk.random.SeedGenerator()

    def call(self, images, training=False):
        mean, log_variance = ops.split(self.encoder(images), 2, axis=1)
        divergence = 0.5 * ops.sum(ops.exp(log_variance) + mean**2 - 1 - log_variance, axis=1)
        self.add_loss(ops.mean(divergence))
        noise = lk.random.normal(ops.shape(mean), seed=self.seeds) if training else 0
        return self.decoder(mean + ops.exp(0.5 * log_variance) * noise)

    def compute_loss(self, x, y=None, y_pred=None, sample_weight=None):
        """The negative evidence lower bound, in nats for each image."""
        return 784 * ops.mean(lk.losses.binary_crossentropy(x, y_pred)) + sum(self.losses)


class Adversaries(lk.Model):
    """A generator learns to make images that a discriminator takes for real ones."""

    def __init__(self, latent=32, hidden=128, **options):
        super().__init__(**options)
        self.latent = latent
        self.generator = lk.Sequential([layers.Dense(hidden, "relu"), layers.Dense(784, "sigmoid")])
        self.discriminator = lk.Sequential(
            [layers.Dense(hidden, "leaky_relu"), layers.Dense(1, "sigmoid")]
        )
        self.seeds = lk.random.SeedGenerator()

    def compile(self, generator_optimizer, discriminator_optimizer, **options):
        super().compile(**options)
        self.generator_optimizer = generator_optimizer
        self.discriminator_optimizer = discriminator_optimizer

    def draw(self, count):
        return self.generator(lk.random.normal((count, self.latent), seed=self.seeds))

    def train_step(self, real):
        crossentropy = lk.losses.BinaryCrossentropy()
        ones, zeros = ops.ones((len(real), 1)), ops.zeros((len(real), 1))

        fake = self.draw(len(real))
        with lk.GradientTape() as tape:
            caught = crossentropy(zeros, self.discriminator(fake))
            discriminator_loss = caught + crossentropy(ones, self.discriminator(real))
        weights = self.discriminator.trainable_weights
        self.discriminator_optimizer.apply(tape.gradient(discriminator_loss, weights), weights)

        with lk.GradientTape() as tape:
            generator_loss = crossentropy(ones, self.discriminator(self.draw(len(real))))
        weights = self.generator.trainable_weights
        self.generator_optimizer.apply(tape.gradient(generator_loss, weights), weights)
        return {"discriminator_loss": discriminator_loss, "generator_loss": generator_loss}


class Oscillator(lk.Model):
    """Solves u'' + 2 damping u' + frequency² u = 0 for t in [0, 1], with u(0) = 1 and u'(0) = 0.

    It is given only times. The equation itself is the loss.
    """

    def __init__(self, damping=1.0, frequency=8.0, hidden=32, **options):
        super().__init__(**options)
        self.damping, self.frequency = damping, frequency
        stack = [layers.Dense(hidden, "tanh"), layers.Dense(hidden, "tanh"), layers.Dense(1)]
        self.network = lk.Sequential(stack)

    def call(self, t):
        # Whatever the network gives, this starts at 1 with a slope of 0.
        return 1 + ops.tanh(3 * t) ** 2 * self.network(6 * t - 3)

    def train_step(self, t):
        with lk.GradientTape() as for_weights:
            with lk.GradientTape() as for_acceleration:
                for_acceleration.watch(t)
                with lk.GradientTape() as for_velocity:
                    for_velocity.watch(t)
                    u = self(t)
                velocity = for_velocity.gradient(u, t)
            acceleration = for_acceleration.gradient(velocity, t)
            residual = (acceleration + 2 * self.damping * velocity) / self.frequency**2 + u
            loss = ops.mean(residual**2)
        weights = self.trainable_weights
        self.optimizer.apply(for_weights.gradient(loss, weights), weights)
        return {"loss": loss}

    def exact(self, t):
        turns = np.sqrt(self.frequency**2 - self.damping**2)
        wave = np.cos(turns * t) + self.damping / turns * np.sin(turns * t)
        return np.exp(-self.damping * t) * wave
