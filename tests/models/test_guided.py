from types import SimpleNamespace

import jax
import numpy as np
import pytest

from cmas_jax.best.agenda import one_term_each
from cmas_jax.models.interface import Inputs, TrainingData
from cmas_jax.models.registry import build_model
from cmas_jax.text.encoding import ABNORMAL
from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon
from tests.models.test_cmas import generate
from tests.tiny import initialise, tiny_batch, tiny_spec


def abnormal_sentences(model, variables, inputs, **options):
    return (generate(model, variables, inputs, **options).reports.actions[:, 0] == ABNORMAL).sum(-1).tolist()


def subject(**settings):
    model = build_model(tiny_spec("cmas_guided", limits=(24, 4, 4), **settings))
    batch = tiny_batch(model.spec)
    variables = initialise(model, batch)
    variables["params"]["planner"]["choice"]["bias"][:] = [40, -40, 0]  # it would rather stop than write anything
    return model, variables, batch


def test_an_agenda_lists_the_terms_above_zero_likeliest_first():
    agenda = one_term_each(np.array([[0.1, -0.2, 0.7, 0.0], [0.3, 0.3, 0.2, 0.4]]), 3)
    assert [[np.flatnonzero(item).tolist() for item in row] for row in agenda] == [[[2], [0], []], [[3], [0], [1]]]


def test_each_predicted_term_gets_one_abnormal_sentence_and_the_bias_moves_the_threshold():
    model, variables, batch = subject()
    assert abnormal_sentences(model, variables, batch.inputs) == [1, 2, 0, 1]
    assert [model.agenda(variables, batch.inputs, bias).sum() for bias in (-30.0, 0.0)] == [0, 4]
    variables["constants"]["classifier"]["offsets"] += 0.3
    assert [model.agenda(variables, batch.inputs, bias).sum() for bias in (0.0, 1.0)] == [4, 12]


def test_the_impression_restates_the_terms_of_the_findings_that_it_reads():
    model, variables, batch = subject(section="impression", impression_inputs="text")
    stated = np.array([[0, 0, 0], [1, 0, 1], [0, 1, 0], [1, 1, 1]], bool)
    assert abnormal_sentences(model, variables, batch.inputs._replace(stated=stated)) == [0, 2, 1, 3]


def test_the_agenda_reaches_the_planner_and_the_abnormality_writer():
    model, variables, batch = subject()
    variables["params"]["planner"]["choice"]["bias"][:] = 0
    loss, other_terms = jax.jit(model.loss), batch._replace(sentence_terms=np.roll(batch.sentence_terms, 1, -1))
    ours, theirs = (loss(variables, own, None) for own in (batch, other_terms))
    assert ours["planner"].total != theirs["planner"].total and ours["abnormal"].total != theirs["abnormal"].total


@pytest.mark.parametrize("labels", ["terms", "tags"])
def test_preparing_fits_the_classifier_to_the_training_reports(labels):
    labeller, ill = Labeller(Lexicon.load("", "en")), np.arange(40) % 2 == 1
    studies = [
        SimpleNamespace(text=lambda _, own=own: "Edema." if own else "Clear.", tags=("edema",) * int(own))
        for own in ill
    ]

    def inputs(rows):
        return Inputs(
            np.tile(ill[rows, None, None, None], (1, 1, 4, 2)).astype(np.float16), np.ones((len(rows), 1), bool)
        )

    model = build_model(tiny_spec("cmas_guided", classifier_labels=labels))
    data = TrainingData(
        studies, {"train": np.arange(30), "validation": np.arange(30, 40)}, inputs, labeller, ("findings",)
    )
    planned = jax.jit(model.planned_terms)(model.prepare({}, data), inputs(np.arange(2)))
    assert [np.array(labeller.lexicon.terms)[row].tolist() for row in np.array(planned)] == [[], ["edema"]]
