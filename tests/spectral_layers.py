"""Spectral layers, spelt as the published models spell them."""

import torch
import torch.nn.functional as F
from torch import fft, nn


def _complex_weight(*shape):
    return nn.Parameter(torch.randn(*shape, dtype=torch.cfloat) / shape[0])


class Operator1d(nn.Module):
    """The Fourier neural operator's layer: it mixes the channels of the lowest modes, and drops the rest."""

    def __init__(self, channels, modes):
        super().__init__()
        self.modes, self.weight = modes, _complex_weight(channels, channels, modes)

    def forward(self, x):
        x_ft, m = fft.rfft(x), self.modes
        out_ft = torch.zeros(x.shape[0], x.shape[1], x.size(-1) // 2 + 1, dtype=torch.cfloat)
        out_ft[:, :, :m] = torch.einsum("bix,iox->box", x_ft[:, :, :m], self.weight)
        return fft.irfft(out_ft, n=x.size(-1))


class Operator2d(nn.Module):
    """In two dimensions, the lowest modes are two corners of the spectrum."""

    def __init__(self, channels, modes):
        super().__init__()
        self.modes = modes
        self.low, self.high = (_complex_weight(channels, channels, modes, modes) for _ in range(2))

    def forward(self, x):
        x_ft, m = fft.rfft2(x), self.modes
        out_ft = torch.zeros(x.shape[0], x.shape[1], x.size(-2), x.size(-1) // 2 + 1, dtype=torch.cfloat)
        out_ft[:, :, :m, :m] = torch.einsum("bixy,ioxy->boxy", x_ft[:, :, :m, :m], self.low)
        out_ft[:, :, -m:, :m] = torch.einsum("bixy,ioxy->boxy", x_ft[:, :, -m:, :m], self.high)
        return fft.irfft2(out_ft, s=(x.size(-2), x.size(-1)))


class Operator3d(nn.Module):
    """In three, they are four corners."""

    def __init__(self, channels, modes):
        super().__init__()
        self.modes = modes
        self.weights = nn.ParameterList(_complex_weight(channels, channels, *[modes] * 3) for _ in range(4))

    def forward(self, x):
        x_ft, m = fft.rfftn(x, dim=[-3, -2, -1]), self.modes
        out_ft = torch.zeros(*x.shape[:-1], x.size(-1) // 2 + 1, dtype=torch.cfloat)
        low, high = slice(m), slice(-m, None)
        corners = (low, low), (high, low), (low, high), (high, high)
        for (a, b), weight in zip(corners, self.weights, strict=True):
            out_ft[:, :, a, b, :m] = torch.einsum("bixyz,ioxyz->boxyz", x_ft[:, :, a, b, :m], weight)
        return fft.irfftn(out_ft, s=(x.size(-3), x.size(-2), x.size(-1)))


class CentredOperator(nn.Module):
    """neuraloperator's form: a shift brings the lowest modes together in the middle."""

    def __init__(self, channels, modes):
        super().__init__()
        self.modes, self.weight = modes, _complex_weight(channels, channels, 2 * modes, modes)
        self.bias = nn.Parameter(torch.randn(channels, 1, 1))

    def forward(self, x):
        batch, channels, height, width = x.shape
        x = fft.fftshift(fft.rfftn(x, norm="forward", dim=[-2, -1]), dim=[-2])
        out = torch.zeros([batch, channels, height, width // 2 + 1], dtype=torch.cfloat)
        middle = (..., slice(height // 2 - self.modes, height // 2 + self.modes), slice(None, self.modes))
        out[middle] = torch.einsum("abcd,becd->aecd", x[middle], self.weight)
        out = fft.ifftshift(out, dim=[-2])
        return fft.irfftn(out, s=(height, width), dim=[-2, -1], norm="forward") + self.bias


class FourierUnit(nn.Module):
    """LaMa's: a 1×1 convolution over the spectrum, with its halves as channels."""

    def __init__(self, channels):
        super().__init__()
        self.conv = nn.Conv2d(2 * channels, 2 * channels, 1, bias=False)
        self.norm = nn.BatchNorm2d(2 * channels)

    def forward(self, x):
        batch = x.shape[0]
        z = fft.rfftn(x, dim=(-2, -1), norm="ortho")
        z = torch.stack((z.real, z.imag), dim=-1).permute(0, 1, 4, 2, 3).contiguous()
        z = z.view((batch, -1, *z.size()[3:]))
        z = self.norm(self.conv(z)).relu()
        z = z.view((batch, -1, 2, *z.size()[2:])).permute(0, 1, 3, 4, 2).contiguous()
        return fft.irfftn(torch.complex(z[..., 0], z[..., 1]), s=x.shape[-2:], dim=(-2, -1), norm="ortho")


class TokenMixing(nn.Module):
    """FNet's."""

    def forward(self, x):
        return fft.fftn(x, dim=(1, 2)).real


class GlobalFilter(nn.Module):
    """GFNet's, with the channels last."""

    def __init__(self, height, width, channels):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(height, width // 2 + 1, channels, 2))

    def forward(self, x):
        z = fft.rfft2(x, dim=(1, 2), norm="ortho") * torch.view_as_complex(self.weight)
        return fft.irfft2(z, s=x.shape[1:3], dim=(1, 2), norm="ortho")


class AdaptiveOperator(nn.Module):
    """FourCastNet's AFNO: a block-diagonal perceptron on the halves of a band of modes."""

    def __init__(self, channels, blocks, fraction):
        super().__init__()
        self.blocks, self.fraction, size = blocks, fraction, channels // blocks
        self.w1, self.w2 = (nn.Parameter(torch.randn(2, blocks, size, size) / size) for _ in range(2))
        self.b1, self.b2 = (nn.Parameter(torch.randn(2, blocks, size)) for _ in range(2))

    def forward(self, x):
        def times(a, b):
            return torch.einsum("...bi,bio->...bo", a, b)

        batch, height, width, channels = x.shape
        z = fft.rfft2(x, dim=(1, 2), norm="ortho")
        z = z.reshape(batch, height, width // 2 + 1, self.blocks, channels // self.blocks)
        a, b, c, d = (torch.zeros(z.shape) for _ in range(4))
        total = height // 2 + 1
        kept = int(total * self.fraction)
        band = slice(None), slice(total - kept, total + kept), slice(kept)
        a[band] = F.relu(times(z[band].real, self.w1[0]) - times(z[band].imag, self.w1[1]) + self.b1[0])
        b[band] = F.relu(times(z[band].imag, self.w1[0]) + times(z[band].real, self.w1[1]) + self.b1[1])
        c[band] = times(a[band], self.w2[0]) - times(b[band], self.w2[1]) + self.b2[0]
        d[band] = times(b[band], self.w2[0]) + times(a[band], self.w2[1]) + self.b2[1]
        z = torch.view_as_complex(F.softshrink(torch.stack([c, d], dim=-1), lambd=0.01))
        z = z.reshape(batch, height, width // 2 + 1, channels)
        return fft.irfft2(z, s=(height, width), dim=(1, 2), norm="ortho") + x


class LongConvolution(nn.Module):
    """Hyena's and S4's causal convolution: padded to twice the length, and cut."""

    def __init__(self, channels, length):
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(channels, length) / length**0.5)

    def forward(self, x):
        length = x.shape[-1]
        kernel = fft.rfft(self.kernel, n=2 * length) / (2 * length)
        return fft.irfft(fft.rfft(x, n=2 * length) * kernel, n=2 * length, norm="forward")[..., :length]
