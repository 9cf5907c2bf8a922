import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cmas_jax.config.schema import ReinforceConfig
from cmas_jax.models.interface import NO_WRITER, Reports
from cmas_jax.models.registry import build_model
from cmas_jax.parallel.mesh import DataMesh, row_seeds
from cmas_jax.text.vocabulary import EOS, UNK
from cmas_jax.training.reinforce import Reinforce, Rollouts, advantages, discounted_returns
from cmas_jax.training.reward import Reward
from tests.tiny import A, N, encode, initialise, tiny_batch, tiny_spec, total
from tests.training.test_reward import CODEC

WORDS = (UNK, 5)


@pytest.fixture(scope="module")
def toy():
    """CMAS with two words and room for three tokens, so that every report it can write can be listed."""
    spec = tiny_spec(limits=(3, 2, 2), vocabulary=6, hidden_size=4, embedding_size=4)
    sentences = [
        (writer, list(words)) for writer in (N, A) for n in range(3) for words in itertools.product(WORDS, repeat=n)
    ]
    reports = [
        list(r) for n in range(3) for r in itertools.product(sentences, repeat=n) if sum(len(s) + 1 for _, s in r) <= 3
    ]
    model, batch = build_model(spec), tiny_batch(spec, [[(N, [5]), (A, [])]])
    return model, initialise(model, batch), batch, Reports(*(part[None] for part in encode(reports, spec)))


def objective(model, **settings):
    examples = type("Examples", (), {"batch": None, "__len__": lambda _: 1})()
    return Reinforce(
        model, examples, Reward(ReinforceConfig(discount=1.0, **settings), None, CODEC), DataMesh(jax.devices()[:1])
    )


@pytest.mark.xdist_group("toy")
def test_the_gradient_matches_exact_enumeration(toy):
    model, variables, batch, every = toy
    plain = objective(model, baseline="none")
    returns, rewards = plain.reward(every, batch.targets)
    count = rewards.size

    @jax.jit
    def measured(variables):
        def chances(variables):
            return jnp.exp(model.log_probs(variables, batch.inputs, every).sum(-1))

        chance, pull_back = jax.vjp(chances, variables)
        return chance, pull_back(-rewards)[0]

    @jax.jit
    def estimated(weights):
        rollouts = Rollouts(batch, every, weights, rewards)
        return jax.grad(lambda v: total(plain.loss(v, rollouts, None)))(variables)

    chance, exact = jax.device_get(measured(variables))
    assert chance.sum() == pytest.approx(1, abs=1e-5)
    assert rewards.max() > 0.1 and max(np.abs(leaf).max() for leaf in jax.tree.leaves(exact)) > 1e-3
    # The estimator's expectation: each report counts by its chance. With a baseline, so does each pair of rollouts.
    pairs = np.stack(np.broadcast_arrays(returns[0, :, None], returns[0, None]), 2).reshape(count * count, 2, -1)
    against_other = advantages(pairs, "leave_one_out")[:, 0].reshape(count, count, -1)
    for weights in (returns, np.einsum("j,ijs->is", chance[0], against_other)[None]):
        expected = estimated((count * chance[..., None] * weights).astype(np.float32))
        jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-6), expected, exact)


@pytest.mark.xdist_group("toy")
def test_rollouts_follow_the_policy(toy):
    model, variables, batch, every = toy
    learner = objective(model, baseline="greedy", rollouts=4000)
    mesh = DataMesh(jax.devices()[:1])
    rollouts = jax.device_get(
        learner.prepare(mesh.replicate(variables), mesh.shard(batch), mesh.shard(row_seeds(1, 0)))
    )
    chance = np.exp(jax.jit(model.log_probs)(variables, batch.inputs, every).sum(-1))[0]
    drawn, listed = (np.concatenate(reports, -1)[0] for reports in (rollouts.reports, every))
    np.testing.assert_allclose((drawn[:, None] == listed).all(-1).mean(0), chance, atol=0.025)
    assert rollouts.advantages.shape == (1, 4000, 3)


@pytest.mark.xdist_group("toy")
def test_a_share_of_the_imitation_loss_is_added(toy):
    model, variables, batch, every = toy
    rollouts = Rollouts(batch, every, *objective(model).reward(every, batch.targets))
    alone, held = (
        jax.jit(lambda v, share=share: total(objective(model, imitation_weight=share).loss(v, rollouts, None)))(
            variables
        )
        for share in (0.0, 0.25)
    )
    imitation = float(jax.jit(lambda v: total(model.loss(v, batch, None)))(variables))
    assert float(held - alone) == pytest.approx(0.25 * imitation, 1e-4)


def test_returns_sum_later_gains():
    assert discounted_returns(np.array([[1.0, 2.0, -4.0]]), 0.5).tolist() == [[1 + 1 - 1, 2 - 2, -4, 0]]


def test_leave_one_out_keeps_the_gradient_unbiased():
    chance, rewards = 0.3, np.array([2.0, 5.0])  # one coin toss, with `chance` of the second reward
    gradient = 0
    for tosses in map(np.array, itertools.product([0, 1], repeat=3)):
        weights = advantages(rewards[tosses][None, :, None], "leave_one_out").ravel()
        gradient += np.where(tosses, chance, 1 - chance).prod() * np.mean(weights * (tosses - chance))
    assert gradient == pytest.approx(chance * (1 - chance) * (5 - 2))


def test_baselines():
    returns = np.array([[[3.0, 1.0], [0.0, 0.0], [1.5, 0.5]]])  # the second rollout stops at once
    assert advantages(returns, "none") is returns
    assert advantages(returns, "greedy").tolist() == [[[1.5, 0.5], [-1.5, -0.5]]]
    assert advantages(returns, "leave_one_out").tolist() == [[[2.25, 0.75], [-2.25, -0.75], [0, 0]]]


def test_a_model_without_writers_is_rewarded_on_the_whole_section():
    tokens = np.array([[5, 6, 7, EOS, 8, 9, EOS]])
    reward, reference = Reward(ReinforceConfig(smooth=False), None, CODEC), Reports(tokens, np.array([[N, A]]))
    assert reward(Reports(tokens, np.full((1, 2), NO_WRITER)), reference).gains.sum() == pytest.approx(1)
    assert reward(Reports(tokens, np.array([[A, N]])), reference).gains.sum() == pytest.approx(0, abs=1e-6)
