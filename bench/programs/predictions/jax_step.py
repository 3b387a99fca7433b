"""A jitted step that reads its loss back: `jax_step.py LAYERS`. It prints the length of its loop."""

import sys

import jax
from work import measured, other

LAYERS = int(sys.argv[1])


def forward(weights: jax.Array, batch: jax.Array) -> jax.Array:
    for _ in range(LAYERS):
        batch = jax.numpy.tanh(batch @ weights)
    return batch.sum()


step = jax.jit(forward)
weights, batch = jax.numpy.full((4096, 4096), 1e-4), jax.numpy.ones((8192, 4096))
float(step(weights, batch))
with measured():
    for _ in range(100):
        float(step(weights, batch))
        other(2)
