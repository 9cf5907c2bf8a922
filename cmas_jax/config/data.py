"""Which studies are read, and how."""

from dataclasses import dataclass

from cmas_jax.config.setting import setting


@dataclass(frozen=True)
class DataConfig:
    path: str = setting("", "the archive: a manifest, a folder or a .tgz. Empty means the built-in phantoms")
    images: str = setting("", "the folder of images, when they lie elsewhere")
    download: str = setting("", "a public archive to download into the cache", choices=("", "iu_xray"))
    language: str = setting("auto", "the language of the reports", choices=("auto", "en", "zh"))
    columns: str = setting("", "other column names, as in 'id=Accession No,findings=Body'")
    views: str = setting("", "the views to keep, as in 'PA,AP' or 'frontal'. Empty keeps all")
    max_views: int = setting(2, "the most images of one study that the model sees", low=1, high=16)
    any_dicom: bool = setting(False, "also use DICOMs whose headers say they are no chest radiograph for presentation")
    validation_share: float = setting(0.1, "of patients, when the archive has no split", low=0, high=1)
    test_share: float = setting(0.2, "of patients, when the archive has no split", low=0, high=1)
    split_seed: int = setting(0, "seeds the split by patient, and the phantoms", low=0)
    split_file: str = setting("", "R2Gen's annotation.json, whose split replaces the archive's own")
    skip_bad: bool = setting(False, "leave out and list broken studies, instead of stopping")
    pseudonymise: bool = setting(False, "replace study and patient ids with keyed hashes in every output")
    stored_size: int = setting(256, "the side of the square grey image that is prepared", low=32, high=2048)
    phantoms: int = setting(1200, "how many phantom studies to draw", low=10)
