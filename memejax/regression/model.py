"""Only here so that pickles from memejax 0.1.0 open."""

from typing import Any

from memejax.symbolic.formulas import model
from memejax.symbolic.formulas.model import Entry

__all__ = ["Entry", "Model"]


class Model(model.Model):
    def __setstate__(self, state: dict[str, Any]) -> None:
        """The keys are the field names of 0.1.0, whatever the fields are called now."""
        super().__init__(
            variables=state["variables"], front=state["front"], chosen=state["chosen"], target=state["target"]
        )
