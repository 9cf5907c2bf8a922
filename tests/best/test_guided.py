"""`cmas_guided` only predicts, so its classifier is made here. tests/released has its stored runs."""

import numpy as np

from cmas_jax.models.registry import build_model
from cmas_jax.text.encoding import ABNORMAL
from tests.models.test_cmas import generate
from tests.tiny import initialise, tiny_batch, tiny_spec


def abnormal_sentences(inputs=lambda own: own, section="findings", **options):
    model = build_model(tiny_spec("cmas_guided", section, limits=(24, 4, 4)))
    batch = tiny_batch(model.spec)
    classifier = {"weights": np.zeros((16, 3)), "offsets": np.array([0.7, 0.4, 0.1]), "threshold": 0.5}
    variables = initialise(model, batch) | {"constants": {"classifier": classifier}}
    variables["params"]["planner"]["choice"]["bias"][:] = [40, -40, 0]  # it would rather stop than write anything
    actions = generate(model, variables, inputs(batch.inputs), **options).reports.actions
    return (actions[:, 0] == ABNORMAL).sum(-1).tolist()


def test_each_term_above_the_threshold_gets_one_sentence_and_the_bias_lowers_that_threshold():
    assert abnormal_sentences(abnormal_bias=1.0) == [2] * 4


def test_the_impression_restates_the_terms_of_the_findings_that_it_reads():
    stated = np.array([[0, 0, 0], [1, 0, 1], [0, 1, 0], [1, 1, 1]], bool)
    assert abnormal_sentences(lambda own: own._replace(stated=stated), "impression") == [0, 2, 1, 3]
