"""Lets through to the model only the chests that it can read, and only a study that has a frontal one.

The run's `ViewFinder` judges the pixels first. The encoder's features then show what only has a chest's outline, such
as a CT slice or a drawing.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cmas_jax.data.images import Decoded
from cmas_jax.data.prepared import PreparedData
from cmas_jax.data.views import FRONTAL, LATERAL, UNKNOWN, is_wanted, kind_of, parse_views
from cmas_jax.errors import InputError
from cmas_jax.features.cache import FeatureCache
from cmas_jax.features.encoder import FilePixels, FrozenEncoder
from cmas_jax.features.familiarity import Familiarity
from cmas_jax.features.head import in_chunks
from cmas_jax.features.views import UNFAMILIAR, Verdict, ViewFinder, in_order, training_sample
from cmas_jax.images.sources import ImageBytes
from cmas_jax.inference.studies import NO_CHEST, UNREADABLE, GivenImage, GivenStudy, Studies
from cmas_jax.io.files import key_of
from cmas_jax.models.backbones.backbone import backbone_of
from cmas_jax.runs.run import Run

_MARGIN = 1.4  # past the training images' distances, for other hospitals' chests
_FARTHEST_FOR_READER = 0.39  # DINOv2's mean over a chest's regions, in spreads of one region


class Admitted(NamedTuple):
    """The images that the model reads, in its order."""

    pixels: list[np.ndarray]
    features: list[np.ndarray]
    description: dict[str, Any]  # what the report says of them
    warnings: list[str]


@dataclass(eq=False)
class _Candidate:
    image: GivenImage
    decoded: Decoded
    verdict: Verdict
    features: np.ndarray | None = None
    left_out: str = ""  # why, in words that follow "as"

    @property
    def is_unfit(self) -> bool:
        """A lateral that its header or archive vouches for may be unfamiliar, as laterals vary so much."""
        return bool(self.verdict.fault) and (self.verdict.view, self.verdict.fault) != (LATERAL, UNFAMILIAR)


def learn_familiar_features(run: Run, data: PreparedData, frozen: FeatureCache) -> None:
    if not run.has("familiarity"):
        batches, describe = map(frozen.read, in_chunks(training_sample(data))), backbone_of(run).describe
        vectors = np.concatenate([describe(np.asarray(batch.features[batch.views])) for batch in batches])
        run.write("familiarity", Familiarity.fit(vectors, _MARGIN).to_arrays())


class Gate:
    def __init__(self, run: Run, encoder: FrozenEncoder) -> None:
        self._config, self._encoder = run.config.data, encoder
        self._finder, self._is_familiar = ViewFinder.of(run), _feature_check(run)
        self._last_features = dict[bytes, np.ndarray]()

    def admit(self, source: Studies, studies: Sequence[GivenStudy]) -> dict[GivenStudy, Admitted]:
        """The other studies are skipped in `source`."""
        judged = {}
        for study in studies:
            try:
                judged[study] = self._judged(study, source)
            except InputError as error:
                source.skip(study.id, UNREADABLE, str(error))
        chosen = [one for own in judged.values() for one in own if not one.left_out]
        for one, features in zip(chosen, self._encode(chosen), strict=True):
            one.features = features
            if not (one.verdict.fault or self._is_familiar(features)):
                one.verdict = one.verdict.with_fault(UNFAMILIAR, one.image.named_view)
                one.left_out = f"it {UNFAMILIAR}" if one.is_unfit and not source.any_image else ""
        admitted = {}
        for study, candidates in judged.items():
            if (refusal := self._refusal(candidates)) and not source.any_image:
                source.skip(study.id, NO_CHEST, refusal)
            else:
                admitted[study] = self._admitted(study, candidates, refusal)
        return admitted

    def _judged(self, study: GivenStudy, source: Studies) -> list[_Candidate]:
        """In the model's order. The run's `data.views` and `data.max_views` apply, as they did in training."""
        candidates = []
        for image in study.images:
            decoded = source.decoded(image)
            candidates.append(_Candidate(image, decoded, self._finder.judge(decoded.pixels, image.named_view)))
        wanted = parse_views(self._config.views)
        unwanted = [one for one in candidates if not _is_wanted(one, wanted)]
        for one in candidates:
            if one.is_unfit and not source.any_image:
                one.left_out = f"it {one.verdict.fault}"
            elif one in unwanted and len(unwanted) < len(candidates):
                one.left_out = f"the run's data.views is {self._config.views!r}"
        usable = [one for one in candidates if not one.left_out]
        usable = [usable[place] for place in in_order([one.verdict for one in usable])]
        for one in usable[self._config.max_views :]:
            one.left_out = f"the run's data.max_views is {self._config.max_views}"
        return usable + [one for one in candidates if one not in usable]

    def _encode(self, candidates: Sequence[_Candidate]) -> list[np.ndarray]:
        """The last features are kept, for a caller who writes one study again under other settings."""
        images = [
            FilePixels.of(one.decoded.pixels, file)
            if isinstance(file := one.image.source, str | ImageBytes)
            else one.decoded.pixels
            for one in candidates
        ]
        keys = [key_of(image.tobytes()) for image in images]
        if images and (self._encoder.backbone.stored or not self._last_features.keys() >= set(keys)):
            features = list(self._encoder.encode(images))
            self._last_features = dict(zip(keys, features, strict=True))
            return features
        return [self._last_features[key] for key in keys]

    def _refusal(self, candidates: Sequence[_Candidate]) -> str:
        """Why the study should get no report, if it should not."""
        views = {one.verdict.view for one in candidates if not (one.left_out or one.is_unfit)}
        if FRONTAL in views or (views and not self._finder.needs_frontal):
            return ""
        causes = {LATERAL: "is a lateral view, and its study has no frontal one", FRONTAL: "could not be used"}
        return " ".join(f"{one.image.name}: {causes.get(one.verdict.view, one.verdict.fault)}." for one in candidates)

    def _admitted(self, study: GivenStudy, candidates: Sequence[_Candidate], refusal: str) -> Admitted:
        seen = [one for one in candidates if not one.left_out]
        left_out = {one.image.name: one.verdict.view for one in candidates if one.left_out}
        warnings = [f"{refusal} The report may mean nothing."] * bool(refusal)
        names = [one.image.name for one in seen]
        for name, reason in study.unfit.items():
            warnings.append(f"{name}: {reason}." if name in names else f"{name}: left out, as it {reason}.")
        warnings += [f"{one.image.name}: left out, as {one.left_out}." for one in candidates if one.left_out]
        for one in seen:
            doubts = list(one.image.header.caveats if one.image.header else ())
            if not refusal:
                doubts += filter(None, [one.verdict.fault])
            if not _is_wanted(one, parse_views(self._config.views)):
                doubts.append(f"the run was trained on other views ({self._config.views})")
            warnings += [f"{one.image.name}: {doubt}." for doubt in doubts]
        if len(frontals := [one.image.name for one in candidates if one.verdict.view == FRONTAL]) > 1:
            warnings.append(f"{' and '.join(frontals)} are each a frontal view. Are they of one patient and one study?")
        # Precomputed features are of the whole file, and so are their maps.
        crops = [(0, 0, 1, 1) if self._encoder.backbone.stored else one.decoded.crop for one in seen]
        description = {
            "images": names,
            "views": [one.verdict.view for one in seen],
            "crops": np.round(crops, 4).tolist(),
            "left_out": left_out | {name: UNKNOWN for name in study.unfit if name not in names},
        }
        features = [one.features for one in seen if one.features is not None]
        return Admitted([one.decoded.pixels for one in seen], features, description, warnings)


def _is_wanted(one: _Candidate, wanted: frozenset[str]) -> bool:
    """The pixels do not tell PA from AP, so an unnamed frontal may be either."""
    if one.image.named_view:
        return is_wanted(one.image.named_view, wanted)
    return is_wanted(one.verdict.view, frozenset(map(kind_of, wanted)))


def _feature_check(run: Run) -> Callable[[np.ndarray], bool]:
    """A run that has only thumbnails' statistics may have a reader, which knows its training regions' spread."""
    if run.has("views"):
        familiarity, describe = Familiarity.from_arrays(run.read("familiarity")), backbone_of(run).describe
        return lambda features: bool(familiarity.distance(describe(features[None])) <= familiarity.limit)
    if run.has("reader") and run.config.backbone.name == "dinov2":
        mean, components = (run.read("reader")["projection"][name] for name in ("mean", "components"))
        return lambda features: bool(
            np.mean(((features.mean(0, dtype=np.float32) - mean) @ components) ** 2) <= _FARTHEST_FOR_READER**2
        )
    return lambda _: True
