"""Handing a user's code to the workload's own process, on this machine."""

import pickle
from pathlib import Path

from tracecap.errors import InputError
from tracecap.plugins import Folders, running
from tracecap.workloads.catalogue.spec import Workload
from tracecap.workloads.own.names import choose_workload
from tracecap.workloads.own.workload import OwnWorkload


def hand_over(workload: Workload, path: Path) -> None:
    """`path` must be in a folder that no other user can write to."""
    from joblib import wrap_non_picklable_objects

    given = (
        (workload.reference or workload.given) if isinstance(workload, OwnWorkload) else workload
    )
    try:
        with path.open("wb") as file:
            pickle.dump((Folders(), wrap_non_picklable_objects(given, keep_wrapper=False)), file)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise InputError(
            f"the workload {workload} can't be sent to a process of its own ({error}); "
            "give it as MODULE:NAME"
        ) from error


def take_over(path: Path) -> Workload:
    with path.open("rb") as file, running("loading the workload"):
        _, given = pickle.load(file)
    return choose_workload(given)
