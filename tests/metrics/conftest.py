import numpy as np
import pytest

from cmas_jax.text.labeller import Labeller
from cmas_jax.text.lexicon import Lexicon

# The tests' own lexicon, so that their worked examples hold whatever the built-in one becomes.
LEXICON = """
version = 1
language = "en"
[cues]
negation = ['no']
[terms]
effusion.patterns = ['effusion']
edema.patterns = ['edema']
nodule.patterns = ['nodule']
"""


@pytest.fixture(scope="session")
def labeller():
    return Labeller(Lexicon.parse(LEXICON, "the tests' lexicon"))


@pytest.fixture(scope="session")
def padded():
    def pad(rows, width=None):
        width = width or max(1, *map(len, rows))
        return np.array([[*row, *[0] * (width - len(row))] for row in rows], np.int32)

    return pad


@pytest.fixture(scope="session")
def coco_cider():
    """coco-caption's CIDEr of one pair, with the document frequencies of other reports."""
    from pycocoevalcap.cider.cider_scorer import CiderScorer

    def score(report, reference, training):
        scorer = CiderScorer()
        for row in training:
            scorer += ("", [" ".join(map(str, row))])
        scorer.compute_doc_freq()
        pair = CiderScorer(" ".join(map(str, report)), [" ".join(map(str, reference))])
        scorer.ctest, scorer.crefs[0] = pair.ctest, pair.crefs[0]
        return scorer.compute_cider()[0]

    return score
