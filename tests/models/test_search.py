import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cmas_jax.config.schema import DecodeConfig
from cmas_jax.models.products import product
from cmas_jax.models.search import IMPOSSIBLE, choose, search
from cmas_jax.text.vocabulary import BOS, EOS, PAD


@pytest.mark.parametrize("temperature", [1.0, 0.5])
def test_sampling_follows_the_distribution_and_never_picks_the_impossible(temperature):
    logits = np.random.default_rng(0).normal(size=75)
    logits[[0, 1, 31, 32, 74]] = logits[40:70] = IMPOSSIBLE
    uniforms = np.float32([*np.linspace(0, 1, 20_000, endpoint=False), 1 - 2**-24])
    options = DecodeConfig("sample", temperature=temperature)
    choices, log_probs = jax.jit(choose, static_argnums=2)(np.tile(logits, (len(uniforms), 1)), uniforms, options)
    assert (logits[choices] > IMPOSSIBLE).all()
    shares = np.bincount(choices, minlength=len(logits)) / len(uniforms)
    np.testing.assert_allclose(shares, jax.nn.softmax(logits / temperature), atol=2e-4)
    np.testing.assert_allclose(log_probs, jax.nn.log_softmax(logits)[choices], atol=1e-5)


@pytest.mark.parametrize(("method", "expected"), [("greedy", [5, 7, EOS, PAD]), ("beam", [6, EOS, PAD, PAD])])
def test_beam_search_gets_past_a_tempting_first_word(method, expected):
    chances = np.full((9, 9), 1e-9)
    chances[BOS, [5, 6]], chances[5, [7, 8, 3]], chances[[3, 6, 7, 8], EOS] = (0.55, 0.45), (0.34, 0.33, 0.33), 1

    def step(state, previous, _):
        return state, jnp.log(chances)[previous]

    found = search(step, (), jnp.zeros((2, 4)), DecodeConfig(method, beam_size=2), EOS, jnp.array([False, True]))
    assert found.tokens.tolist() == [expected, [PAD] * 4]


@pytest.mark.parametrize("shape", [(3, 4, 9), (30, 9, 2)])
def test_our_product_has_the_plain_gradients(shape):
    rows, inputs, outputs = shape
    x, kernel = (np.random.default_rng(0).random(size, np.float32) for size in ((rows, inputs), (inputs, outputs)))
    ours, plain = (
        jax.jit(jax.grad(lambda *a, f=f: jnp.sin(f(*a)).sum(), (0, 1)))(x, kernel) for f in (product, jnp.dot)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), ours, plain)
