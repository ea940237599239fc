"""Tell from a GPU's power draw whether it is training, running inference or doing other work.

__init__.pyi lists the public Python API. Each name loads on first use, so importing is instant.
"""

import sys
from types import ModuleType

import lazy_loader

__version__ = "0.1.0"

__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)
# Left out so that `import *` and `help` work without torch.
__all__ = [name for name in _names if name != "SpectrogramNetwork"]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


class _Package(ModuleType):
    def __setattr__(self, name: str, value: object) -> None:
        """Importing the subpackage `audit` would otherwise replace the function of that name."""
        if not (name in __all__ and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __reduce__(self) -> tuple[object, ...]:
        """A script's function is sent to workers with the modules that it uses."""
        return __import__, (__name__,)


sys.modules[__name__].__class__ = _Package
