"""Rebuilding a model from the description that `encoding` wrote, which may have been damaged or forged."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from widekern._state import State, Stateful
from widekern._types import Array
from widekern.io import own_code, saved_classes, scikit_steps
from widekern.models.resources import MACHINE_SETTINGS

MALFORMED = (ValueError, TypeError, LookupError, AttributeError, OverflowError)
"""What decoding raises for a description that no model has."""


class Decoder:
    """Rebuilds values from their descriptions.

    Parameters
    ----------
    read_array : callable
        Returns the array that has a given number.
    code : OwnCode
        The user's own code, which takes the places that the description marks.
    """

    def __init__(self, read_array: Callable[[int], Array], code: own_code.OwnCode) -> None:
        self._read_array = read_array
        self._code = code

    def decode(self, description: Any) -> Any:
        """Return the value that a JSON value describes, or raise one of `MALFORMED`."""
        if isinstance(description, list):
            return [self.decode(item) for item in description]
        if not isinstance(description, dict):
            return description
        ((tag, content),) = description.items()
        match tag:
            case "float":
                return float(content)
            case "array":
                return self._read_array(int(content))
            case "objects":
                return np.array(self.decode(content), dtype=object)
            case "tuple":
                return tuple(self.decode(content))
            case "dict":
                return {key: self.decode(item) for key, item in dict(content).items()}
            case "pairs":
                return dict(self.decode(content))
            case "distribution":
                name, arguments, keywords = self.decode(content)
                if isinstance(family := vars(stats).get(name), stats.rv_continuous):
                    return family(*arguments, **keywords)
            case "own_function":
                return self._code.mean()
            case "own_kernel":
                return self._code.kernel(content["class"], self.decode(content["params"]))
            case "object":
                return self._object(content)
        raise ValueError(f"it holds an unknown kind of value, {tag!r}")

    def _object(self, description: dict[str, Any]) -> Any:
        name = description["class"]
        if name not in saved_classes.BY_NAME:
            raise ValueError(f"it holds an unknown class, {name!r}")
        arguments = self.decode(description["params"])
        if machine_settings := arguments.keys() & MACHINE_SETTINGS:
            raise ValueError(f"its {name} names a {min(machine_settings)}")
        state = State(description.get("state_version", 1), self.decode(description["state"]))
        if type(state.version) is not int or state.version < 1:
            raise ValueError(f"its {name} has no valid version")

        value = saved_classes.constructed(saved_classes.BY_NAME[name], arguments)
        if isinstance(value, Stateful):
            value.__load_state__(state)
        elif isinstance(value, scikit_steps.CLASSES):
            scikit_steps.load_state(value, state)
        else:
            state.check_version(1)
        if state.entries:
            raise ValueError(f"its {name} has the wrong attributes")
        if "probe" in description:
            own_code.check_probe(value, self.decode(description["probe"]))
        return value
