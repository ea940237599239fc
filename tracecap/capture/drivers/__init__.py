"""One driver per instrument family. Each is imported only when a rig names it."""

import importlib
from typing import TYPE_CHECKING

from tracecap.errors import unknown_name

if TYPE_CHECKING:
    from tracecap.capture.instrument import Instrument
    from tracecap.capture.rig import Rig

DRIVERS = {
    "keysight-infiniium": "keysight.Infiniium",
    "keysight-infiniivision": "keysight.InfiniiVision",
    "lecroy": "lecroy.LeCroy",
    "nvml": "nvml.Nvml",
    "picoscope": "picoscope.PicoScope",
    "rigol": "rigol.Rigol",
    "rohde-schwarz": "rohde_schwarz.RohdeSchwarz",
    "siglent": "siglent.Siglent",
    "tektronix-mso": "tektronix.TektronixMso",
    "twin": "twin.Twin",
}


def driver_class(name: str) -> "type[Instrument]":
    if name not in DRIVERS:
        raise unknown_name("driver", name, DRIVERS)
    module, _, attribute = DRIVERS[name].partition(".")
    found: type[Instrument] = getattr(importlib.import_module(f"{__name__}.{module}"), attribute)
    return found


def connect(rig: "Rig") -> "Instrument":
    """Open the rig's instrument, and check that it is what the rig says."""
    return driver_class(rig.driver).connect(rig)
