"""Strict stand-ins for each SCPI family, served on loopback.

They share no code with the drivers, so that a mistake in one is not hidden by the other.
"""

from tracecap.capture.emulators.keysight import Infiniium, InfiniiVision
from tracecap.capture.emulators.lecroy import LeCroy
from tracecap.capture.emulators.rigol import RigolDho, RigolDs1000z, RigolMso5000
from tracecap.capture.emulators.rohde_schwarz import Mxo, Rtb, Rto
from tracecap.capture.emulators.scope import EmulatedScope
from tracecap.capture.emulators.siglent import Siglent
from tracecap.capture.emulators.tektronix import TektronixMso
from tracecap.errors import InputError, unknown_name

# By driver; the first model of each is its default.
EMULATORS: dict[str, tuple[type[EmulatedScope], ...]] = {
    "keysight-infiniium": (Infiniium,),
    "keysight-infiniivision": (InfiniiVision,),
    "lecroy": (LeCroy,),
    "rigol": (RigolMso5000, RigolDho, RigolDs1000z),
    "rohde-schwarz": (Rto, Mxo, Rtb),
    "siglent": (Siglent,),
    "tektronix-mso": (TektronixMso,),
}


def emulator_class(driver: str, model: str | None = None) -> type[EmulatedScope]:
    if driver not in EMULATORS:
        raise InputError(
            f"the {driver} driver does not speak SCPI, so it has no emulator; rehearse with "
            f"`tracecap capture --setup twin-h200`, or emulate one of: {', '.join(EMULATORS)}"
        )
    models = {scope.MODEL.upper(): scope for scope in EMULATORS[driver]}
    if model is not None and model.upper() not in models:
        raise unknown_name(f"{driver} model", model, models)
    return models[model.upper()] if model else EMULATORS[driver][0]
