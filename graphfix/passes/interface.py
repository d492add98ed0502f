"""Whether the target's callers can pass the model's inputs, and get its outputs."""

from ..errors import GraphFixError
from ..standard.profile import type_name
from .context import Context


def check_interface(context: Context) -> None:
    if (profile := context.target.profile) is None or profile.interface is None:
        return
    for side, values in ("input", context.graph.inputs), ("output", context.graph.outputs):
        for value in values:
            if (aval := value.aval).container or (aval.dtype and aval.dtype not in profile.interface):
                raise GraphFixError(
                    f"{profile.name} has no way to pass the {side} {value.name!r}, which is "
                    f"{aval if aval.container else type_name(aval.dtype)}; nothing was written\n"
                    "Export the model with plain tensors there, such as float32 or int64."
                )
