"""Draft and save: write the result beside the output, and put it in place once it has passed its checks."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx

from ..diagnostics import Hint, Statistics, Warned
from ..errors import GraphFixError
from ..files.results import Draft, read_later
from ..files.writing import lay_out, with_weights
from .context import Context


def write_draft(context: Context) -> None:
    context.serialised = skeleton = context.model.SerializeToString()
    if (output := context.settings.output) is not None:
        context.draft = Draft(skeleton, context.store, Path(output), context.origin)
        context.draft.start_flushing(context.cleanup.enter_context(ThreadPoolExecutor(1)))
    size = (context.draft or lay_out(skeleton, context.store, "model.onnx.data")).size
    context.diagnostics.append(Statistics(bytes_after=size))


class StrictFailure(GraphFixError):
    """The result is sound, but has a warning."""


def save(context: Context) -> None:
    if context.settings.strict and (warnings := context.diagnostics.of(Warned)):
        heading = "a warning is a failure under --strict; nothing was written"
        raise StrictFailure("\n".join([heading, *warnings]))
    written, model = context.draft, onnx.ModelProto()
    if context.settings.returns_model and not (written and written.has_weights):
        model = with_weights(context.serialised, context.store)  # The output may be the input.
    context.result = lambda: model
    if written is None:
        return
    weights_file, final = written.commit(), written.destination.path
    context.diagnostics.append(Statistics(bytes_after=written.size, weights_file=weights_file))
    if weights_file:
        context.result = read_later(final)
    left = [old for old in context.origin.weights if old != weights_file and (final.parent / old).exists()]
    if left and written.destination.is_input:
        names = min(left) + (f" and {len(left) - 1:,} more weights files" if left[1:] else "")
        context.diagnostics.append(Hint(f"{final.name} no longer uses {names}; other models may"))
