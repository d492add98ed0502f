"""How far a result may be from eager's, by the coarsest float type among it and the inputs."""

import warnings

import numpy as np
import torch

from graphfix.pytorch.arrays import to_array

from .database import as_function

_HALVES = ("bfloat16", "float16")
_TOLERANCES = {"float32": (1e-3, 1e-4), "float64": (1e-9, 1e-10)}
"""Relative and absolute. A single step in float32 shows in float64."""


class Closeness:
    """Integers must be equal. A half must be within two steps of eager's, or as near the float64 result.

    That is, no further from it than two steps plus twice eager's own largest error.
    """

    def __init__(self, name, sample):
        self.function, self.inputs = as_function(name, sample)
        self.slack = 10 if name.startswith("linalg.") else 1

    def __call__(self, actual, expected, index=None):
        """`index` says which of the operator's results it is."""
        if actual.dtype.kind in "biu":
            return np.testing.assert_array_equal(actual, expected)
        used = {actual.dtype.name, expected.dtype.name, *(to_array(x.real).dtype.name for x in self.inputs)}
        coarsest = next((name for name in (*_HALVES, *_TOLERANCES) if name in used), "float32")
        if coarsest in _HALVES:
            return self._halves(actual.astype(float), expected.astype(float), coarsest, index)
        rtol, atol = (self.slack * x for x in _TOLERANCES[coarsest])
        return np.testing.assert_allclose(actual, expected, rtol=rtol, atol=atol, equal_nan=True)

    def _halves(self, actual, expected, dtype, index):
        form = torch.finfo(getattr(torch, dtype))
        limits = {"rtol": 2 * form.eps, "atol": 1e-6, "equal_nan": True}
        far = ~np.isclose(actual, expected, **limits)
        if far.any() and index is not None and (exact := self._in_float64(index, actual.shape)) is not None:
            errors = np.abs(expected - exact)
            own = errors[np.isfinite(errors)].max(initial=0)
            far &= ~np.isclose(actual, exact, **limits | {"atol": limits["atol"] + 2 * own})
            far &= ~(np.isinf(actual) & (exact * np.sign(actual) > form.max))
        np.testing.assert_allclose(actual[far], expected[far], **limits)

    def _in_float64(self, index, shape):
        try:
            with warnings.catch_warnings(action="ignore"):
                results = self.function(*(x.double() if x.is_floating_point() else x for x in self.inputs))
        except RuntimeError:  # An argument names the half type.
            return None
        exact = to_array(torch.as_tensor(results[index])).astype(float)
        return exact if exact.shape == shape else None
