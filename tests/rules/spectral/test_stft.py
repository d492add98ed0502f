import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import graphfix

from ...support import assert_matches, check, costly, export, operators

parts = torch.view_as_real
WINDOWS = ["hann_window", "hamming_window", "blackman_window", "bartlett_window", "kaiser_window"]


@st.composite
def frames(draw):
    """n_fft, and the arguments that stft and istft share."""
    n_fft = draw(st.sampled_from([8, 15, 16, 30, 300]))
    win_length = draw(st.none() | st.integers(n_fft // 2 + 2, n_fft))
    window = draw(st.sampled_from([None, torch.hamming_window(win_length or n_fft)]))
    hop = draw(st.none() | st.integers(1 + n_fft // 20, n_fft // 2))
    flags = {"center": draw(st.booleans()), "normalized": draw(st.booleans())}
    return n_fft, {"hop_length": hop, "win_length": win_length, "window": window, **flags}


@pytest.mark.filterwarnings("ignore::UserWarning:torch")
@costly
@given(st.data(), frames(), st.sampled_from([11, 18]), st.booleans(), st.booleans())
def test_stft_with_any_arguments(data, framing, opset, dynamic, is_complex):
    n_fft, options = framing
    options["pad_mode"] = data.draw(st.sampled_from(["reflect", "constant", "replicate", "circular"]))
    options["onesided"] = data.draw(st.sampled_from([None, False] if is_complex else [None, False, True]))
    if not options["center"] and (n_fft - (options["win_length"] or n_fft)) % 2 == 0:  # Else PyTorch raises.
        options["align_to_window"] = data.draw(st.none() | st.booleans())
    lead = data.draw(st.sampled_from([(), (2,)]))

    def function(x):
        return parts(
            torch.stft(torch.complex(x, x * x) if is_complex else x, n_fft, **options, return_complex=True)
        )

    signals = [torch.randn(*lead, n_fft + data.draw(st.integers(1, 3 * n_fft))) for _ in range(2)]
    check(function, *signals, opset=opset, dynamic=dynamic)


@pytest.mark.filterwarnings("ignore::UserWarning:torch")
@costly
@given(
    st.data(),
    frames(),
    st.sampled_from([11, 18]),
    st.booleans(),
    st.sampled_from(["half", "whole", "complex"]),
)
def test_istft_with_any_arguments(data, framing, opset, dynamic, kind):
    n_fft, options = framing
    if not options["center"]:  # Otherwise no window covers the ends, and PyTorch raises.
        options |= {"win_length": None, "window": torch.hamming_window(n_fft)}
    options["length"] = data.draw(st.none() | st.integers(1, 2 * n_fft))
    options["return_complex"] = kind == "complex"
    lead, bins = data.draw(st.sampled_from([(), (2,)])), n_fft // 2 + 1 if kind == "half" else n_fft

    def function(x):
        signal = torch.istft(torch.view_as_complex(x), n_fft, **options)
        return parts(signal) if signal.is_complex() else signal

    spectra = [torch.randn(*lead, bins, data.draw(st.integers(42, 50)), 2) for _ in range(2)]
    check(function, *spectra, opset=opset, dynamic=dynamic)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("extra", [0, -37, 500])
def test_round_trip_with_a_run_time_length(opset, extra):
    def function(x):
        window = torch.hamming_window(64, dtype=x.dtype)
        spectrum = torch.stft(x, 64, 24, window=window, return_complex=True)
        return torch.istft(spectrum * 2, 64, 24, window=window, length=x.shape[1] + extra)

    signals = [torch.randn(size, dtype=torch.float64) for size in [(1, 500), (3, 333)]]
    assert "ConvTranspose" not in operators(check(function, *signals, opset=opset, tolerance=1e-11))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_run_time_frame_sizes_and_a_real_result():
    def function(x, frame):
        size, hop = frame.shape  # With `center`, tracing would freeze the padding.
        spectrum = torch.stft(
            x, size, hop, window=torch.hamming_window(size), center=False, return_complex=False
        )
        return spectrum, torch.istft(
            torch.view_as_complex(spectrum), size, hop, window=torch.hamming_window(size)
        )

    check(
        function,
        (torch.randn(2, 90), torch.ones(16, 4)),
        (torch.randn(1, 900), torch.ones(300, 77)),
        opset=11,
    )


def test_complex_window():
    def function(x, w):
        window = torch.complex(w + 3, w)
        spectrum = torch.stft(x, 16, window=window, return_complex=True)
        return parts(spectrum), parts(torch.istft(spectrum, 16, window=window, return_complex=True))

    check(function, (torch.randn(50), torch.rand(16)), (torch.randn(77), torch.rand(16)))


def test_power_spectrum_takes_no_root():
    def function(x):
        magnitude = torch.stft(x, 16, window=torch.hann_window(16), return_complex=True).abs()
        return magnitude**2, magnitude.square()

    assert "Sqrt" not in operators(check(function, torch.randn(2, 90), torch.randn(1, 40)))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-11)])
@pytest.mark.parametrize("name", WINDOWS)
def test_window_functions(name, dtype, tolerance, dynamic):
    extra = {
        "hamming_window": [(True, 0.6), (False, 0.6, 0.3)],
        "kaiser_window": [(True, 0.0), (False, 50.0)],
    }
    calls = [(), (True,), (False,), *extra.get(name, [])]

    def function(x):
        return tuple(getattr(torch, name)(x.shape[0], *call, dtype=dtype) * x for call in calls)

    inputs = [torch.ones(n, dtype=dtype) for n in (400, 0, 1, 3, 33)]
    check(function, *inputs, opset=11, dynamic=dynamic, force=[name], tolerance=tolerance)


@pytest.mark.filterwarnings("ignore:stft with return_complex=False")
@pytest.mark.parametrize("shape", [(100,), (2, 100)])
def test_the_exporters_own_stft_is_made_valid(shape):
    def spectrum(x):
        return torch.stft(x, 16, 4, window=torch.ones(16), center=False, return_complex=False)

    x = torch.randn(shape)
    exported = export(spectrum, x, opset=17, dynamic=False)
    assert "STFT" in operators(exported)
    for lower in ([], ["STFT"]):
        onnx.checker.check_model(fixed := graphfix.fix(exported, lower=lower), full_check=True)
        assert_matches(fixed, spectrum, x)
    verbatim = graphfix.convert(exported, fold=False)
    assert verbatim.model == exported and "STFT" in verbatim.report.not_checked[0]
