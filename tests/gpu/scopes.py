"""A JAX step with two named scopes, of which the first does three times the work of the second."""

import jax


@jax.jit
def step(batch, weights):
    with jax.named_scope("encoder"):
        for _ in range(3):
            batch = jax.numpy.tanh(batch @ weights)
    with jax.named_scope("decoder"):
        return jax.numpy.tanh(batch @ weights)


batch, weights = jax.numpy.ones((8192, 4096)), jax.numpy.ones((4096, 4096))
for _ in range(300):
    batch = step(batch, weights)
batch.block_until_ready()
