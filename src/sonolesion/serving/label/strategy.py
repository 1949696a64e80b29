"""Active learning: the selection of the next scan to label."""

from typing import Any

from monailabel.interfaces.tasks.strategy import Strategy

from ...errors import BadFileError, SonolesionError
from .model import ServedModel
from .scoring import BackgroundScorer, ScanKey
from .store import ScanStore


class LeastCertainStrategy(Strategy):
    """Selects the unlabeled scan with the highest uncertainty so far, without running a model.

    Scans without a score follow those that have one, and scans that were already selected come last.
    """

    name = "least_certain"

    def __init__(self, models: dict[str, ServedModel], scorer: BackgroundScorer) -> None:
        self.models, self.scorer = models, scorer
        super().__init__("The unlabeled scan with the highest model uncertainty")

    def __call__(self, request: dict[str, Any], datastore: ScanStore) -> dict[str, Any] | None:
        model_name = request.get("model") or next(iter(self.models))
        if model_name not in self.models:
            raise SonolesionError(f"model is {model_name!r}; expected one of {', '.join(self.models)}")
        model = self.models[model_name]
        if (sample := self._select_sample(model, datastore)) is None:
            datastore.refresh()
            sample = self._select_sample(model, datastore)
        self.scorer.start(model)
        return sample

    def _select_sample(self, model: ServedModel, store: ScanStore) -> dict[str, Any] | None:
        uncertainties = self.scorer.get_uncertainties(model)
        selection_times = {
            image_id: info.get("strategy", {}).get(self.name, {}).get("ts", 0)
            for image_id, info in store.database.get_image_infos().items()
        }

        def get_rank(key: ScanKey) -> tuple[int, bool, float, ScanKey]:
            return selection_times.get(key[0], 0), uncertainties[key] is None, -(uncertainties[key] or 0), key

        for key in sorted(uncertainties.keys() - self.scorer.unreadable_scans, key=get_rank):
            try:
                next(store.open_volume(key[0]).scans[0].frames([0]))
            except BadFileError:
                self.scorer.unreadable_scans.add(key)
                continue
            scored_count = sum(uncertainty is not None for uncertainty in uncertainties.values())
            return {"id": key[0], "doubt": uncertainties[key], "rated": scored_count, "unlabelled": len(uncertainties)}
        return None
