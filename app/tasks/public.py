"""Names from other packages that a custom task imports from `hornwork.tasks`."""

from hornwork.core.outputs import Outputs
from hornwork.flags.fields import flag
from hornwork.report.sections import Section
from hornwork.training.batching.samplers import BatchSampler

__all__ = ["BatchSampler", "Outputs", "Section", "flag"]
