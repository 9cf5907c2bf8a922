import numpy as np
import pytest

from cmas_jax.errors import InputError
from cmas_jax.metrics.measure import Measure
from cmas_jax.metrics.registry import register
from cmas_jax.metrics.scorer import Scorer

pytestmark = pytest.mark.usefixtures("own_plugins")

REFERENCES, PREDICTIONS = ["Edema.", "", "Clear.", "Normal."], ["Edema.", "Unscored.", "A", "B"]


def test_a_metric_is_a_mean_or_a_measure_of_the_studies_that_have_references(labeller):
    register("same")(lambda predictions, references: np.equal(predictions, references))

    @register("length")
    def length(predictions, references):
        lengths = np.array([list(map(len, texts)) for texts in (predictions, references)]).T
        return Measure(lengths, lambda totals: {"length": totals[..., 0] / totals[..., 1]})

    scores = Scorer(REFERENCES, labeller, "r2gen").score(PREDICTIONS, intervals=True)
    assert (scores["same"], scores["length"]) == pytest.approx((1 / 3, 8 / 19))
    assert scores["ci95"]["same"][0] == 0 and "metrics:length,same" in scores["signature"]


@pytest.mark.parametrize(
    ("name", "values", "fault"),
    [
        ("odd", 0.5, "a finite number for each of 3"),
        ("odd", [1, 1], "a finite number for each of 3"),
        ("odd", [1, 1, np.nan], "a finite number for each of 3"),
        ("bleu4", [1, 1, 1], "'bleu4', which is taken"),
        ("studies", [1, 1, 1], "'studies', which is taken"),
    ],
)
def test_a_faulty_metric_is_named(labeller, name, values, fault):
    register(name)(lambda predictions, references: values)
    with pytest.raises(InputError, match=f"The metric {name} .*{fault}"):
        Scorer(REFERENCES, labeller, "r2gen").score(PREDICTIONS)
