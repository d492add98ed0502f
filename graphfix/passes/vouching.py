"""`--vouch`: the user's word that a suspect node is what the model does."""

from collections.abc import Iterable

from ..text import suggestion


class Vouched:
    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = frozenset(names)
        self.asked: set[str] = set()

    def covers(self, *names: str) -> bool:
        """Whether the user has given one of these names, which a suspect answers to."""
        self.asked.update(names)
        return not self.names.isdisjoint(names)

    @property
    def is_used(self) -> bool:
        return not self.names.isdisjoint(self.asked)

    def idle(self) -> list[str]:
        """A warning for each name that no suspect has answered to."""
        return [
            f"--vouch {name} matches no suspect node{suggestion(name, self.asked)}"
            for name in sorted(self.names - self.asked)
        ]
