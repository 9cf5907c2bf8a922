"""Which METEOR to compute. The two give different numbers, so they never share a name."""

from collections.abc import Callable, Sequence

from cmas_jax.errors import InputError
from cmas_jax.metrics.measure import Measure
from cmas_jax.metrics.meteor_jar import MeteorJar
from cmas_jax.metrics.meteor_stem import StemmedReport, meteor_exact_stem, stemmer

BUILT_IN = "stem"

Reports = Sequence[Sequence[str]]


def meteor_key(spec: str) -> str:
    """The score's name. `spec` is "stem", or the path of meteor-1.5.jar."""
    return "meteor_exact_stem" if spec == BUILT_IN else "meteor"


def check_meteor(spec: str, protocol: str = "") -> None:
    """Raises InputError now for anything that scoring would lack later. An empty `spec` means no METEOR."""
    if spec:
        load_meteor(spec, protocol)


def load_meteor(spec: str, protocol: str) -> Callable[[Reports, Reports], Measure]:
    """A function of tokenised reports and their references."""
    if spec == BUILT_IN:
        stemmer()
        return _exact_stem_measure
    if protocol in ("jieba", "characters"):
        raise InputError(f'METEOR 1.5 is run for English, but the protocol is {protocol}. Use "{BUILT_IN}" instead.')
    return MeteorJar(spec).measure


def _exact_stem_measure(reports: Reports, references: Reports) -> Measure:
    pairs = zip(map(StemmedReport, reports), map(StemmedReport, references), strict=True)
    return Measure.mean(meteor_key(BUILT_IN), [meteor_exact_stem(*pair) for pair in pairs])
