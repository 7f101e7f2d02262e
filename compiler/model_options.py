"""What a job may ask of a model, besides its sizes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from compiler.errors import ModelError

WeightForm = Literal["bf16", "int8", "int4"]
Precision = Literal["bf16", "tf32"]


@dataclass(frozen=True)
class ModelOptions:
    state: dict[str, str] = field(default_factory=dict)  # outputs, and the inputs that they feed; `*` is any text
    weights: WeightForm | None = None  # in which large constant matrices are stored
    precision: Precision | None = None  # to which large products may round their operands

    @staticmethod
    def of(request: Mapping[str, Any]) -> "ModelOptions":
        return ModelOptions(
            **{each.name: request[each.name] for each in fields(ModelOptions) if request.get(each.name)}
        )

    @property
    def stated(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}

    @property
    def rounds(self) -> bool:
        return bool(self.weights or self.precision)

    def state_pairs(self, outputs: Sequence[str], inputs: Sequence[str]) -> dict[str, str]:
        """The input that each output of the state feeds."""
        pairs: dict[str, str] = {}
        for pattern, target in self.state.items():
            if not pattern.count("*") == target.count("*") <= 1:
                raise ModelError(f"state: {pattern!a:.80} and {target!a:.80} must both have one `*`, or both have none")
            matcher = re.compile("(.*)".join(map(re.escape, pattern.split("*"))), re.DOTALL)
            matches = [found for name in outputs if (found := matcher.fullmatch(name))]
            if not matches:
                raise ModelError(f"state: no output is called {pattern!a:.80}; the model has {_some(outputs)}")
            for found in matches:
                fed = target.replace("*", "".join(found.groups()))
                if fed not in inputs:
                    raise ModelError(f"state: no input is called {fed!a:.80}; the model has {_some(inputs)}")
                if pairs.setdefault(found[0], fed) != fed or [*pairs.values()].count(fed) > 1:
                    raise ModelError(f"state: {found[0]!a:.80} or {fed!a:.80} is in more than one pair")
        return pairs


def _some(names: Sequence[str]) -> str:
    return ", ".join([*(f"{name!a:.80}" for name in names[:6]), *["…"] * (len(names) > 6)])
