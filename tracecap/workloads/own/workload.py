"""A user's module and step, in the place of a reference workload."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tracecap.errors import InputError, require_extra
from tracecap.records import Label
from tracecap.workloads.catalogue.parameters import Choice, Parameter
from tracecap.workloads.catalogue.spec import OWN, Workload
from tracecap.workloads.kernels import TracedStep
from tracecap.workloads.own.definition import TorchWorkload


@dataclass(frozen=True, kw_only=True)
class OwnWorkload(Workload):
    """`reference` is the name that the user gave, if any.

    It is traced once, when first needed. A pickle holds the kernels and none of the user's code,
    so workers need neither that nor torch.
    """

    own_label: Label
    own_family: str
    reference: str | None = field(compare=False)
    given: TorchWorkload = field(compare=False, repr=False)

    @classmethod
    def of(cls, given: TorchWorkload, reference: str | None = None) -> "OwnWorkload":
        tags: dict[str, Any] = {"own_label": given.label, "own_family": given.family}
        return cls(given.name, OWN, reference=reference, given=given, **tags)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "traced": self.traced, "given": None}

    @cached_property
    def traced(self) -> TracedStep:
        require_extra("lab", "torch")
        from tracecap.workloads.own.tracing import trace_step

        return trace_step(self.given, self.described)

    @property
    def described(self) -> str:
        return f"the workload {self.reference or self.name}"

    @property
    def name(self) -> str:
        return self.model

    @property
    def label(self) -> Label:
        return self.own_label

    @property
    def family(self) -> str:
        return self.own_family

    @property
    def unit(self) -> str:
        return "steps"

    @property
    def parameters(self) -> dict[str, Parameter | Choice]:
        return {}

    def changed(self, **changes: object) -> Workload:
        if changes:
            raise InputError(f"{self.described} takes no options, but was given {min(changes)!r}")
        return self

    def shrunk(self) -> Workload:
        return self
