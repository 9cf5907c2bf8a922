"""Fills a template. A page may run only its own script and style, and may load nothing from elsewhere."""

import base64
import functools
import hashlib
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from cmas_jax.inference.predictor import NOTICE

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters["sentence_case"] = lambda text: text[:1].upper() + text[1:]


def render(template: str, **values: Any) -> str:
    """The templates in `review/` are served by the app. The others are files that stand alone."""
    frame = _frame(served=template.startswith("review/"))
    page = _ENVIRONMENT.get_template(template).render(values, **frame, notice=NOTICE)
    return page.encode(errors="replace").decode()  # a file's name may not be valid Unicode


@functools.cache
def _frame(served: bool) -> dict[str, Markup]:
    if served:
        style = _assets("page.css", "review/app.css")
        script = _assets("page.js", "review/app.js", "review/viewer.js", "review/trial.js", "review/rating.js")
        allowed = "img-src 'self' data:; connect-src 'self'; form-action 'self'"
    else:
        style, script, allowed = _assets("page.css"), _assets("page.js"), "img-src data:; form-action 'none'"
    own = f"style-src '{_digest(style)}'; script-src '{_digest(script)}'"
    policy = f"default-src 'none'; {allowed}; {own}; base-uri 'none'"
    return {"style": Markup(style), "script": Markup(script), "policy": Markup(policy)}


def _assets(*names: str) -> str:
    return "\n".join((resources.files(__package__) / "templates" / name).read_text(encoding="utf-8") for name in names)


def _digest(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
