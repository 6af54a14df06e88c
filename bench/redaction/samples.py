"""What both corpora are made of."""

import hashlib
from dataclasses import dataclass

HALVES = ("tuning", "held-out")


@dataclass(frozen=True)
class Sample:
    # The project or the form. All files of a project are in the same half.
    group: str
    # The peer chooses its rules by the extension of this path.
    path: str
    text: str
    secret: str = ""


def get_half(group: str) -> str:
    return HALVES[hashlib.sha256(group.encode()).digest()[0] % 2]
