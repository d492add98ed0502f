"""A transform takes in the nodes around it, and so computes only what the model uses.

Each is first built plainly. Once the graph is legal, `demands` finds what is read of its result, `blocks`
which of its input is zero, and `filters` whether that input is another transform's result. All three know
the nodes by `moves`, and `sites` puts together what they find.
"""

from .sites import fusible

__all__ = ["fusible"]
