"""Names from other packages that a custom task imports from `hornwork.tasks`."""

from hornwork.core.outputs import Outputs
from hornwork.flags.fields import flag
from hornwork.report.sections import Section
from hornwork.training.batching.samplers import BatchSampler
from hornwork.training.headline import Headline

__all__ = ["BatchSampler", "Headline", "Outputs", "Section", "flag"]
