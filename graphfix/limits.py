"""Limits far above real models, which keep a damaged one from running long."""

from .errors import ModelError

MAX_NODES = 1_000_000
"""With those of subgraphs, and of functions as often as they are called."""
MAX_NESTING = 31
"""Subgraphs and functions within one another. Protobuf's parsers take no deeper subgraphs."""
MAX_LOOP_WALKS = 256
"""A loop whose state changes its sizes is walked twice, with all in it. This allows 8 nested ones."""
MAX_OPERATIONS = 50_000
"""What rewriting one node may take."""
MAX_UNROLLED_NODES = 25_000
"""What all the steps of one loop may come to."""
MAX_FOLDED = 2**27
"""The bytes of a node's operands, or of its results, beyond which it is not folded."""
MAX_FOLDING_WORK = 2**30
"""The steps, of about a nanosecond, that one fold may take, and all of a small model's together."""
FOLDING_WORK_PER_BYTE = 32
"""The steps that all folds together may take beyond that, for each byte of the model."""
MAX_FILE = 2**31 - 2**20
"""What protobuf takes as one message, less a margin for parsers that stop short of it."""
MAX_UNPACKED = 2**28
"""The bytes that any .pt2 file may unpack to, with its weights made contiguous and its JSON parsed."""
UNPACKED_PER_BYTE = 16
"""The bytes that it may unpack to beyond that, for each of its own."""


def too_many_nodes() -> ModelError:
    return ModelError(
        f"the model has over {MAX_NODES:,} nodes, the most that graphfix takes (a function's count at each "
        "call). Export it in parts, or with a loop in place of what is unrolled."
    )


def too_deep() -> ModelError:
    return ModelError(
        f"the model nests subgraphs or functions more than {MAX_NESTING} deep, the most that graphfix takes. "
        "Export it with less nesting."
    )
