"""Which METEOR to compute. The two give different numbers, so they never share a name."""

import logging
from collections.abc import Iterable, Sequence

from cmas_jax.errors import InputError
from cmas_jax.metrics import meteor_jar
from cmas_jax.metrics.measure import Measure
from cmas_jax.metrics.meteor_stem import StemmedReport, meteor_exact_stem, stemmer

_logger = logging.getLogger(__name__)

BUILT_IN = "stem"
AUTO = "auto"  # the built-in one, and the official one too if it is installed

Reports = Sequence[Sequence[str]]


def meteor_key(spec: str) -> str:
    """The name of a score that `spec` is sure to give. `spec` is "stem", "auto", or the path of meteor-1.5.jar."""
    return "meteor_exact_stem" if spec in (BUILT_IN, AUTO) else "meteor"


def check_meteor(spec: str, protocol: str = "") -> None:
    """Raises InputError now for anything that scoring would lack later. An empty `spec` means no METEOR."""
    if spec:
        Meteor(spec, protocol)


class Meteor:
    def __init__(self, spec: str, protocol: str) -> None:
        self._stem, english = spec in (BUILT_IN, AUTO), protocol not in ("jieba", "characters")
        if self._stem:
            stemmer()
            self._jar = _installed() if spec == AUTO and english else None
        elif english:
            self._jar = meteor_jar.MeteorJar(spec)
        else:
            raise InputError(
                f'METEOR 1.5 is run for English, but the protocol is {protocol}. Use "{BUILT_IN}" instead.'
            )
        self.signature = "+".join(["exact_stem"] * self._stem + ["1.5"] * bool(self._jar))

    def expect(self, systems: Iterable[Reports], references: Reports) -> None:
        """Names the systems that will be measured, so that Java starts once for all."""
        if self._jar:
            self._jar.expect(systems, references)

    def measures(self, reports: Reports, references: Reports) -> list[Measure]:
        measures = [self._jar.measure(reports, references)] if self._jar else []
        if self._stem:
            pairs = zip(map(StemmedReport, reports), map(StemmedReport, references), strict=True)
            measures.append(Measure.mean(meteor_key(BUILT_IN), [meteor_exact_stem(*pair) for pair in pairs]))
        return measures


def _installed() -> meteor_jar.MeteorJar | None:
    try:
        return meteor_jar.MeteorJar(path) if (path := meteor_jar.installed_jar()) else None
    except InputError as error:
        _logger.warning("The official METEOR is left out. %s", error)
        return None
