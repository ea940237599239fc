"""Giving a stored model its user's code again. Only what the user names is ever imported."""

from dataclasses import replace
from typing import Any

from tracecap.classifiers import registry
from tracecap.classifiers.model import Model
from tracecap.errors import InputError, warn
from tracecap.plugins import UserCode
from tracecap.words import users_code


def with_code(
    model: Model, classifier: object, feature_set: object, source: str, *, reads_traces: bool = True
) -> Model:
    """A model that is ready to answer. Code that it does not need is not imported."""
    info, given = model.info, {"classifier": classifier, "feature_set": feature_set}
    base: Any = getattr(model.predictor, "base", model.predictor)
    lacks = {
        "classifier": base.kind == registry.NEEDS_CODE and base.fitted is None,
        "feature_set": reads_traces and model.analysis.lacks_code,
    }
    if missing := [name for name in lacks if lacks[name] and given[name] is None]:
        needs = {name: model.needs[name] for name in missing}
        raise InputError(
            f"{source}: needs a user's code ({users_code(needs)}), which is never imported "
            "just because a file names it; if you trust that code, name it again with "
            + " and ".join(f"`{name}=...`" for name in missing)
            + f". The classifier was {info.estimator!s:.300}" * ("classifier" in missing)
        )
    uses = {"classifier": info.estimator is not None, "feature_set": model.analysis.own}
    for name in (name for name in uses if given[name] is not None and not uses[name]):
        warn(f"{source} has a built-in {name.replace('_', ' ')}, so `{name}=` went unused")
    if lacks["feature_set"]:
        analysis = model.analysis.with_code(UserCode.of("features", feature_set))
        model = replace(model, info=info.model_copy(update={"analysis": analysis}))
    if classifier is None or (model.own and not lacks["classifier"]):
        return model
    if isinstance(classifier, str):
        classifier = classifier.removesuffix(registry.WITH_RESCUE)
    code = UserCode.of("classifiers", classifier)
    if not lacks["classifier"]:
        return replace(model, own=code)
    predictor: Any = model.predictor
    restored = base.restored(code, info.classes, info.seed)
    whole = restored if base is predictor else replace(predictor, base=restored)
    return replace(model, predictor=whole, own=code)
