from cmas_jax.data.views import keep_radiographs, may_be_dicom  # noqa: F401
