"""Modules with control flow, for `torch.jit.script`."""

import torch
import torch.nn.functional as F


class Flagged(torch.nn.Module):
    def forward(self, x, flag):
        if not flag.item():
            return torch.rot90(x, 1, [2, 3])
        return x * 2


class ComplexControlFlow(torch.nn.Module):
    def forward(self, x, flag):
        z = torch.fft.fft(x) if bool(flag) else torch.fft.ifft(x) * 2
        z = z * x
        for _ in range(x.size(0)):
            z = torch.fft.fft(z, norm="ortho")
        return torch.fft.irfft(z, n=x.size(-1)), z.real + z.imag, z.abs()


class TurningLoop(torch.nn.Module):
    def forward(self, x, count):
        for _ in range(int(count)):
            x = torch.rot90(F.adaptive_avg_pool2d(x, (x.size(2) + 1, x.size(3))), 1, [2, 3])
        return x
