"""Capturing a function by torch.export, and comparing the converted program with eager."""

import torch
from torch import nn
from torch.export import Dim

import graphfix

from ..support import assert_same

ROWS = {0: Dim.DYNAMIC}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x_0, x_1=None, x_2=None):
        return self.function(*(x for x in (x_0, x_1, x_2) if x is not None))


def capture(function, *inputs, shapes=None, **options):
    """By default the first axis of each input is dynamic."""
    shapes = [ROWS if x.ndim else None for x in inputs] if shapes is None else shapes
    return torch.export.export(Function(function), inputs, dynamic_shapes=tuple(shapes), **options)


def check(function, traced, *others, shapes=None, form=lambda program: program, **options):
    model = graphfix.export(form(capture(function, *traced, shapes=shapes)), **options)
    for inputs in (traced, *others):
        assert_same(model, function, *inputs)
    return model


def decomposed(program):
    return program.run_decompositions()


def functionalised(program):
    return program.run_decompositions({})


def convert(program, **options):
    """The model and its domain."""
    model = graphfix.export(program, **options)
    return model, [text.partition(" (a ")[0] for text in graphfix.analyze(model).domain]
