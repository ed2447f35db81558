"""A flight recorder for distributed training and other iterative numeric runs.

The names in `__init__.pyi` are the whole public interface; subpackages are internal. Each name is imported on
first use, so that `import metricsunits` loads no heavy library.
"""

import lazy_loader as _lazy_loader

from metricsunits import _moved
from metricsunits._version import __version__ as __version__

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
_moved.add_stand_ins()
