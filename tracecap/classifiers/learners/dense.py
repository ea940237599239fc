"""Fitted linear models and perceptrons as plain arrays, which predict without scikit-learn."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, softmax

from tracecap.arrayfile import Arrays, checked
from tracecap.types import Doubles

Layer = tuple[Doubles, Doubles]
"""Weights shaped (inputs, outputs), and a bias for each output."""

ACTIVATIONS: dict[str, Callable[[Doubles], Doubles]] = {
    "identity": lambda values: values,
    "logistic": expit,
    "relu": lambda values: np.maximum(values, 0),
    "tanh": np.tanh,
}


@dataclass(frozen=True)
class Dense:
    """Affine layers with an activation between them, and a softmax after the last."""

    kind: ClassVar[str] = "dense"

    layers: Sequence[Layer]
    activation: str = "identity"

    @classmethod
    def load(cls, arrays: Arrays, features: int, classes: int) -> Self:
        activation = checked(arrays, "activation", "u", None).tobytes().decode()
        layers: list[Layer] = []
        width = features
        while f"weights.{len(layers)}" in arrays:
            weights = checked(arrays, f"weights.{len(layers)}", "f", width, None)
            width = weights.shape[1]
            layers.append((weights, checked(arrays, f"bias.{len(layers)}", "f", width)))
        if not layers or width != classes or activation not in ACTIVATIONS:
            raise ValueError("its layers do not lead to its classes")
        return cls(layers, activation)

    def arrays(self) -> Arrays:
        return {
            "activation": np.frombuffer(self.activation.encode(), np.uint8),
            **{f"weights.{at}": weights for at, (weights, _) in enumerate(self.layers)},
            **{f"bias.{at}": bias for at, (_, bias) in enumerate(self.layers)},
        }

    def probabilities(self, values: NDArray[np.float32]) -> Doubles:
        rows = values.astype(np.float64)
        for weights, bias in self.layers[:-1]:
            rows = ACTIVATIONS[self.activation](rows @ weights + bias)
        weights, bias = self.layers[-1]
        return np.asarray(softmax(np.nan_to_num(rows @ weights + bias), axis=1))
