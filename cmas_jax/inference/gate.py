"""Which of a study's images the model reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cmas_jax.data.study import Study
from cmas_jax.data.views import kind_of, parse_views, select_views
from cmas_jax.errors import InputError
from cmas_jax.features.encoder import FilePixels, FrozenEncoder
from cmas_jax.images.novelty import Familiarity
from cmas_jax.inference.studies import UNREADABLE, GivenStudy, Studies
from cmas_jax.runs.run import Run


class Admitted(NamedTuple):
    """The images that the model reads, in its order."""

    pixels: list[np.ndarray]
    features: list[np.ndarray]
    description: dict[str, Any]  # what the report says of them
    warnings: list[str]


class Gate:
    def __init__(self, run: Run, encoder: FrozenEncoder) -> None:
        self._config, self._encoder = run.config.data, encoder
        self._familiarity = Familiarity.from_arrays(run.read("familiarity"))

    def admit(self, source: Studies, studies: Sequence[GivenStudy]) -> dict[GivenStudy, Admitted]:
        admitted = {}
        for study in studies:
            images, wanted = {image.name: image for image in study.images}, parse_views(self._config.views)
            listed = Study("", "", tuple(images), views=tuple(image.named_view for image in images.values()))
            names = select_views(listed, wanted).images or select_views(listed, frozenset()).images
            seen = [images[name] for name in names[: self._config.max_views]]
            try:
                pixels = [source.pixels(image) for image in seen]
            except InputError as error:
                source.skip(study.id, UNREADABLE, str(error))
                continue
            left_out = {image.name: kind_of(image.named_view) for image in study.images if image not in seen}
            warnings = [f"{name}: left out, as it {reason}." for name, reason in study.unfit.items()]
            warnings += [f"{name}: left out, by the run's data.views and data.max_views." for name in left_out]
            pairs = list(zip(seen, pixels, strict=True))
            for image, own in pairs:
                warnings += [f"{image.name}: {caveat}." for caveat in (image.header.caveats if image.header else ())]
                warnings += [f"{image.name}: {doubt}" for doubt in filter(None, [self._familiarity.warning(own)])]
            features = self._encoder.encode(
                [FilePixels.of(own, image.source) if isinstance(image.source, str) else own for image, own in pairs]
            )
            description = {
                "images": [image.name for image in seen],
                "views": [kind_of(image.named_view) for image in seen],
                "crops": [[0.0, 0.0, 1.0, 1.0] for _ in seen],
                "left_out": left_out | dict.fromkeys(study.unfit, "unknown"),
            }
            admitted[study] = Admitted(pixels, list(features), description, warnings)
        return admitted
