"""The English of findings. Importing this package registers every wording."""

from metricsunits.diagnosis.wording import machines, record, values
from metricsunits.diagnosis.wording.phrases import published

__all__ = ["machines", "published", "record", "values"]
