"""Workloads and strategies as a user gives them: built in, as objects, or by a name to import.

Never pass a name that was read from a trace, table, model, profile or bundle. `parse_workload`
reads those, and imports nothing.
"""

import inspect
import re
from collections.abc import Iterable
from dataclasses import replace

from tracecap import plugins
from tracecap.errors import InputError
from tracecap.workloads.catalogue.families import FAMILIES, PAPER_FAMILIES
from tracecap.workloads.catalogue.names import select, split_options
from tracecap.workloads.catalogue.spec import HF_PREFIX, Workload, make_workload
from tracecap.workloads.catalogue.strategies import STRATEGIES, StrategySpec
from tracecap.workloads.own.checking import rehearse
from tracecap.workloads.own.definition import TorchWorkload
from tracecap.workloads.own.strategies import Combination, HiddenTraining, Strategy
from tracecap.workloads.own.workload import OwnWorkload

GivenWorkload = str | TorchWorkload | HiddenTraining | Workload
Applied = tuple[list[str | StrategySpec], dict[str, object]]

_HIDDEN = re.compile(
    r"(?P<model>.+?)_adv(?P<strategies>.+?)(?:_bs(?P<batch>\d+))?(?:_seq(?P<seq>\d+))?"
)


def choose_workloads(given: Iterable[object]) -> list[Workload]:
    """Each workload once. A name may also be a group, or a glob over the catalogue."""
    chosen: dict[str, Workload] = {}
    for workload in (each for item in given for each in _workloads(item)):
        known = chosen.setdefault(workload.name, workload)
        if known != workload or getattr(known, "given", 0) is not getattr(workload, "given", 0):
            raise InputError(f"two workloads are called {workload}; give each its own `name=`")
    return list(chosen.values())


def choose_workload(given: object) -> Workload:
    first, *others = _workloads(given)
    if others:
        raise InputError(f"{given!r} names {len(others) + 1} workloads; expected one")
    return first


def _workloads(given: object, reference: str | None = None) -> list[Workload]:
    if isinstance(given, str) and not reference:
        return _named(given.strip())
    if isinstance(given, Workload):
        return [given]
    if isinstance(given, TorchWorkload):
        plugins.UserCode.of("workloads", given.step)
        return [OwnWorkload.of(given, reference)]
    if isinstance(given, HiddenTraining):
        return [_hidden(given.family, *choose_strategies(given.strategies))]
    what = f"the workload {reference}" if reference else "a workload"
    advice = "TorchWorkload(model, step, label)"
    advice += "" if reference else ", a name, or a list of names"
    if isinstance(given, Combination):
        advice = "STRATEGY.on(FAMILY), or the name FAMILY_advSTRATEGY"
    raise InputError(f"{what} is of the type {type(given).__name__}; expected {advice}")


def _named(name: str) -> list[Workload]:
    is_installed = name in plugins.installed("workloads")
    try:
        built_in = select([name])
    except InputError:
        head, options = split_options(name)
        found = _HIDDEN.fullmatch(head)
        if found and (found["model"] in FAMILIES or name.startswith(HF_PREFIX)):
            strategies, _ = choose_strategies(found["strategies"])
            sizes = {"batch": found["batch"], "seq": found["seq"]}
            return [_hidden(found["model"], strategies, sizes | options)]
        is_code = ":" in head and not head.startswith(HF_PREFIX)
        if not (is_code or head in plugins.installed("workloads")):
            raise
    else:
        if is_installed:
            plugins.find("workloads", name, [name])
        return built_in
    code = plugins.find("workloads", head)
    if _takes_nothing(code):
        with plugins.running(f"the workload {head}"):
            code = code()
    return [each.changed(**options) for each in _workloads(code, head)]


def _takes_nothing(code: object) -> bool:
    if not inspect.isfunction(code):
        return False
    return all(
        each.default is not each.empty for each in inspect.signature(code).parameters.values()
    )


def _hidden(
    family: str, strategies: list[str | StrategySpec], options: dict[str, object]
) -> Workload:
    workload = make_workload(family, "full", strategies, **options)
    if workload.own_strategies:
        rehearse(workload)
    return workload


def choose_strategies(given: object) -> Applied:
    """The strategies and options of `NAME[+NAME][@key=value,...]`, or of objects."""
    if isinstance(given, str):
        given = Combination([given], {})
    elif not isinstance(given, Combination):
        given = _as_strategy(given, "a strategy")
    strategies: list[str | StrategySpec] = []
    options: dict[str, object] = {}
    for part in given.parts:
        if isinstance(part, Strategy):
            strategies.append(_revised(part.spec()))
            continue
        names, values = split_options(part.strip())
        strategies += [_strategy(name.strip()) for name in names.split("+")]
        options |= values
    return strategies, options | given.values


def _strategy(name: str) -> str | StrategySpec:
    code = plugins.find("strategies", name, STRATEGIES)
    return name if code is None else _revised(_as_strategy(code, f"the strategy {name}").spec(name))


def _as_strategy(code: object, what: str) -> Strategy:
    if inspect.isfunction(code) and not inspect.signature(code).parameters:
        with plugins.running(what):
            code = code()
    if isinstance(code, Strategy):
        return code
    if not callable(code) or isinstance(code, type):
        raise InputError(
            f"{what} is of the type {type(code).__name__}; "
            "expected Strategy(rewrite, parameters), or a function of (actions, context)"
        )
    return Strategy(code)


def _revised(strategy: StrategySpec) -> StrategySpec:
    """Checked at its defaults. What it yields there tells an edit that its own text doesn't."""
    usual = make_workload(next(iter(PAPER_FAMILIES)), "full", [strategy])
    return replace(strategy, revision=strategy.revision + rehearse(usual))


def revision(workload: Workload) -> str:
    """Changes when an edit to the user's code would change the traces. Empty with no such code."""
    if isinstance(workload, OwnWorkload):
        return workload.traced.digest
    edits = "".join(each.revision for each in workload.own_strategies)
    return edits and edits + rehearse(workload)


def typed(workload: Workload) -> str | None:
    """The name that gives this workload in another process, unless it was given as an object."""
    if isinstance(workload, OwnWorkload):
        return workload.reference
    if not workload.own_strategies:
        return workload.name
    if not all(each.reference for each in workload.own_strategies):
        return None
    references = (each.reference or name for name, each in workload.applied.items())
    return workload.name.replace(f"_adv{workload.strategy}_", f"_adv{'+'.join(references)}_", 1)
