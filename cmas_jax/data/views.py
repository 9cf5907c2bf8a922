"""Which of a study's images the model sees."""

import functools
import re
import unicodedata
from dataclasses import replace

from cmas_jax.data.study import Study

_SPELLINGS = {
    "pa": r"pa|postero ?anterior|后前位",
    "ap": r"ap|antero ?posterior|前后位",
    "frontal": r"frontal|front|pa|ap|postero ?anterior|antero ?posterior|正位|后前位|前后位",
    "lateral": r"lateral|lat|l|ll|rl|[左右]?侧位",
}


@functools.lru_cache(maxsize=1024)
def _names(view: str) -> frozenset[str]:
    """Every name that selects a view: 'AP Supine' answers to 'ap supine', 'ap' and 'frontal'."""
    plain = _plain(view)
    return frozenset({plain, *(name for name, pattern in _SPELLINGS.items() if re.search(rf"\b({pattern})\b", plain))})


def _plain(view: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", view).casefold()))


def _rank(view: str) -> int:
    return 0 if "frontal" in _names(view) else 2 if "lateral" in _names(view) else 1


def parse_views(views: str) -> frozenset[str]:
    return frozenset(map(_plain, views.split(","))) - {""}


def select_views(study: Study, wanted: frozenset[str]) -> Study:
    """Keeps the wanted views, or all if none is named. Frontal ones come first, and lateral ones last."""
    if not study.views:
        return replace(study, images=()) if wanted else study
    pairs = [pair for pair in zip(study.images, study.views, strict=True) if not wanted or wanted & _names(pair[1])]
    pairs.sort(key=lambda pair: _rank(pair[1]))
    return replace(study, images=tuple(image for image, _ in pairs), views=tuple(view for _, view in pairs))
