"""Task ids that are objects of the user's own classes, which a file cannot hold."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Enum
from typing import Any

from ._encode import Encoder, NoCodecError
from ._registry import record
from ._state import to_plain


@record("stand_in")
@dataclass(frozen=True, eq=False, repr=False)
class PrintedId:
    """Equals any object of a class of this name that prints as the original did."""

    class_name: str
    text: str

    def __eq__(self, other: object) -> bool:
        name = other.class_name if isinstance(other, PrintedId) else type(other).__qualname__
        return name == self.class_name and repr(other) == self.text

    def __hash__(self) -> int:
        return hash(self.text)

    def __repr__(self) -> str:
        return self.text


def storable_id(task: Hashable) -> Any:
    """Return plain data that equals ``task`` once it is loaded."""
    if isinstance(task, Enum) and task == task.value:
        return storable_id(task.value)
    if isinstance(task, tuple):
        return tuple(map(storable_id, task))
    try:
        Encoder().encode(task, "")
    except NoCodecError:
        if isinstance(task, str):
            return str.__str__(task)
        return to_plain(PrintedId(type(task).__qualname__, repr(task)))
    return task
