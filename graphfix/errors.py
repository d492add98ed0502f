"""The exceptions and the warning that graphfix raises."""

from .report import Report
from .text import printable

EXPORT_AGAIN = ". Export the model again."
DAMAGED = ", so the model is damaged. Export it again."


class GraphFixError(Exception):
    """graphfix will not produce a model. `report` holds what it had found by then."""

    def __init__(self, message: str) -> None:
        super().__init__("\n".join(map(printable, message.split("\n"))))
        self.report = Report()


class OptionError(GraphFixError):
    """An option names an operator, an opset or a target that there is not, or a profile is malformed."""


class ModelError(GraphFixError):
    """The input cannot be read, or is not a well-formed model."""

    def __init__(self, fault: str, advice: str = "") -> None:
        """`advice` ends the message. It is kept apart, as it does not fit a graph that a rule has made."""
        super().__init__(fault + advice)
        self.fault = fault


class UnresolvedError(GraphFixError):
    """Nodes remain that no rule could rewrite. `report.problems` lists them."""


class RuleError(GraphFixError):
    """A rule could not be loaded, or raised an exception."""


class MismatchError(GraphFixError):
    """The result does not compute what PyTorch, or the input model, does."""


class Refusal(GraphFixError):
    """Raised inside a rule that cannot be exact for this node. The message says why."""


class GraphFixWarning(UserWarning):
    """The model was produced, but something about it, or about the call, may surprise its author."""
