"""A section's scores on the validation split, by which its weights are selected."""

import numpy as np

from cmas_jax.inference.decoder import SectionDecoder, texts_of
from cmas_jax.metrics.scorer import Scorer
from cmas_jax.models.interface import Reports, Variables
from cmas_jax.models.registry import model_of
from cmas_jax.parallel.mesh import DataMesh
from cmas_jax.runs.run import Run
from cmas_jax.training.examples import Examples
from cmas_jax.training.objective import mean_loss
from cmas_jax.training.reward import Reward


class Validation:
    def __init__(
        self,
        run: Run,
        section: str,
        examples: Examples,
        decoder: SectionDecoder,
        scorer: Scorer,
        reward: Reward,
        mesh: DataMesh,
    ) -> None:
        self._run, self._examples, self._decoder = run, examples, decoder
        self._scorer, self._reward, self._mesh = scorer, reward, mesh
        model = model_of(run, section)
        self._loss = mean_loss(lambda variables, batch: model.loss(variables, batch, None), mesh)

    def __call__(self, variables: Variables) -> dict[str, float]:
        config, examples, rows = self._run.config, self._examples, np.arange(len(self._examples))
        if config.train.select == "loss":  # nothing is decoded, which for some models takes longer than an epoch
            batches = self._mesh.batches(rows, config.eval.batch_size)
            loss = self._loss(variables, (examples.batch(self._mesh.own(batch)) for batch in batches))
            return {"loss": loss, "selection": -loss}
        written = self._decoder.reports(variables, examples.inputs, rows)
        gains = self._reward.gains(written, Reports(examples.text.tokens, examples.text.actions))  # type: ignore[arg-type]
        scored = self._scorer.score(texts_of(written, self._run.codec))
        scores = {"reward": float(gains.sum(-1).mean())} | {
            k: scored[k] for k in ("bleu4", "cider", "f1", "distinct_reports", "commonest_report_share")
        }
        names = () if config.train.select == "last" else config.train.select.split("+")
        return scores | {"selection": sum(scores[name] for name in names)}
