"""One row for each use of an operator, with the shapes of its inputs."""

import torch
import torch.nn.functional as F
from torch import fft

IMAGES = [(2, 3, 8, 10), (1, 3, 13, 7), (3, 2, 9, 16)]
VOLUMES = [(1, 2, 5, 6, 7), (2, 1, 8, 3, 9)]
SIGNALS = [(2, 3, 20), (1, 2, 33)]
LARGE = [(1, 2, 23, 30), (2, 1, 14, 50), (1, 1, 7, 7)]
parts = torch.view_as_real


def z(x):
    return torch.complex(x, x.flip(-1) * 0.5 + 1)


def overlapping(pool, x):
    strides = [size // 7 for size in x.shape[2:]]
    return pool(x, [size - 6 * stride for size, stride in zip(x.shape[2:], strides, strict=True)], strides)


CASES = {
    "fft": (lambda x: parts(fft.fft(x)), IMAGES),
    "fft of complex, cut": (lambda x: parts(fft.fft(z(x), n=5, dim=2, norm="forward")), IMAGES),
    "ifft, padded": (lambda x: parts(fft.ifft(z(x), n=21, dim=0)), IMAGES),
    "fft, length from a shape": (lambda x: parts(fft.fft(x, n=x.shape[2] + 1)), IMAGES),
    "rfft": (lambda x: parts(fft.rfft(x, norm="ortho")), IMAGES),
    "irfft, default length": (lambda x: fft.irfft(z(x)), IMAGES),
    "irfft, odd length": (lambda x: fft.irfft(z(x), n=11, dim=-2), IMAGES),
    "irfft of real": (lambda x: fft.irfft(x, n=40), IMAGES),
    "fft2": (lambda x: parts(fft.fft2(x)), IMAGES),
    "ifft2": (lambda x: parts(fft.ifft2(z(x), s=(6, -1), norm="ortho")), IMAGES),
    "rfft2, axes swapped": (lambda x: parts(fft.rfft2(x, dim=(3, 1))), IMAGES),
    "irfft2": (lambda x: fft.irfft2(z(x), norm="forward"), IMAGES),
    "fftn, all axes": (lambda x: parts(fft.fftn(x)), IMAGES),
    "ifftn, axes from s": (lambda x: parts(fft.ifftn(z(x), s=(4, 9, 8))), IMAGES),
    "rfftn and back": (lambda x: fft.irfftn(fft.rfftn(x, dim=(2, 3)) * 2, s=x.shape[2:], dim=(2, 3)), IMAGES),
    "hfft and ihfft": (lambda x: (fft.hfft(z(x), n=9), parts(fft.ihfft(x, dim=1).resolve_conj())), IMAGES),
    "hfft2 and ihfftn": (lambda x: (fft.hfft2(z(x), norm="ortho"), parts(fft.ihfftn(x, dim=(2, 0)))), IMAGES),
    "frequencies": (
        lambda x: (
            fft.fftfreq(x.shape[3], 0.1, dtype=x.dtype) * x,
            fft.rfftfreq(x.shape[2] + 5, dtype=x.dtype) * x.sum(),
        ),
        IMAGES,
    ),
    "real and imag": (lambda x: (fft.fft(x).real, fft.fft(x).imag), IMAGES),
    "complex, broadcast": (lambda x: parts(torch.complex(x, x[:1, :, :1])), IMAGES),
    "view_as_complex": (lambda x: fft.irfft(torch.view_as_complex(torch.stack([x, -x], -1))), IMAGES),
    "cast to complex": (lambda x: parts(fft.ifft(x.to(torch.cfloat))), IMAGES),
    "complex arithmetic": (lambda x: parts((z(x) * fft.fft(x).conj() - x) / (z(x) + 3) - -z(x) / 2), IMAGES),
    "complex abs and size": (lambda x: fft.rfft(x).abs() / fft.rfft(x).shape[-1], IMAGES),
    "unfold": (lambda x: x.unfold(2, 3, 2), IMAGES),
    "unfold, negative axis": (lambda x: x.unfold(-1, 4, 3), IMAGES),
    "unfold in blocks": (lambda x: x.unfold(-1, 8, 4), SIGNALS),
    "unfold, gaps": (lambda x: x.unfold(-1, 4, 12), SIGNALS),
    "unfold, chained": (lambda x: x.unfold(2, 4, 4).unfold(3, 4, 4), IMAGES),
    "unfold, run-time window": (lambda x: x.unfold(-1, x.shape[1], x.shape[0]), SIGNALS),
    "adaptive_avg_pool1d": (lambda x: F.adaptive_avg_pool1d(x, 7), SIGNALS),
    "adaptive_avg_pool1d, many": (lambda x: F.adaptive_avg_pool1d(x, 47), SIGNALS),
    "adaptive_avg_pool2d": (lambda x: F.adaptive_avg_pool2d(x, (3, 6)), IMAGES),
    "adaptive_avg_pool2d, larger": (lambda x: F.adaptive_avg_pool2d(x, (17, 11)), IMAGES),
    "adaptive_avg_pool2d, from a shape": (
        lambda x: F.adaptive_avg_pool2d(x, (x.shape[2] // 3, None)),
        IMAGES,
    ),
    "adaptive_avg_pool2d, no batch": (lambda x: F.adaptive_avg_pool2d(x, (2, 5)), SIGNALS),
    "adaptive_avg_pool3d": (lambda x: F.adaptive_avg_pool3d(x, (2, 4, 3)), VOLUMES),
    "area interpolation": (lambda x: F.interpolate(x, (5, 3), mode="area"), IMAGES),
    "adaptive_max_pool1d": (lambda x: F.adaptive_max_pool1d(x, 6, True), SIGNALS),
    "adaptive_max_pool2d, ties": (lambda x: F.adaptive_max_pool2d(x.floor(), (3, 12), True), IMAGES),
    "adaptive_max_pool2d, even": (lambda x: F.adaptive_max_pool2d(x, (4, 3), True), IMAGES),
    "adaptive_max_pool3d": (lambda x: F.adaptive_max_pool3d(x, (3, 1, 4), True), VOLUMES),
    "avg_pool2d, global": (lambda x: F.avg_pool2d(x, x.shape[2:]), IMAGES),
    "max_pool2d, global": (lambda x: F.max_pool2d(x, x.shape[2:]), IMAGES),
    "avg_pool2d, overlapping": (lambda x: overlapping(F.avg_pool2d, x), LARGE),
    "max_pool2d, overlapping": (lambda x: overlapping(F.max_pool2d, x), LARGE),
    "avg_pool1d": (lambda x: F.avg_pool1d(x, (x.shape[2] // 3,), 4, 1, True, False), SIGNALS),
    "max_pool3d": (lambda x: F.max_pool3d(x, (x.shape[2], 2, 3), 2, 1, return_indices=True), VOLUMES),
    "affine_grid": (lambda t: F.affine_grid(t, (t.shape[0], 3, 4, 5), False), [(2, 2, 3), (5, 2, 3)]),
    "affine_grid, one row": (
        lambda t: F.affine_grid(t, (t.shape[0], 3, 1, t.shape[0]), True),
        [(2, 2, 3), (1, 2, 3)],
    ),
    "affine_grid, 3-D": (lambda t: F.affine_grid(t, (t.shape[0], 1, 2, 4, 3), True), [(2, 3, 4), (1, 3, 4)]),
    **{f"rot90, k={k}": (lambda x, k=k: torch.rot90(x, k, (3, 1)), IMAGES) for k in (-1, 0, 1, 2, 7)},
    "rot90 of complex": (lambda x: parts(torch.rot90(z(x), 1, (-2, -1))), IMAGES),
    "relu6 and hardsigmoid": (lambda x: F.relu6(fft.fft(x).real * 3) + F.hardsigmoid(x * 4), IMAGES),
}
FORCED = [
    "unfold",
    "affine_grid_generator",
    *(f"adaptive_{kind}_pool{n}d" for kind in ("avg", "max") for n in "123"),
]
