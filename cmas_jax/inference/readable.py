from cmas_jax.inference.studies import Studies


class ReadablePixels(Studies):
    def __init__(self, *arguments: object) -> None:
        super().__init__(*arguments, skip_bad=True)
