"""What is known of OpInfo's operators."""

REFUSED = {
    "bfloat16": "export the model at opset 13",
    "chalf": "ONNX has no type for torch.complex32",
    # The order of the eigenvalues is an accident of LAPACK's iteration, which no other method would repeat.
    "linalg.eig": "aten::linalg_eig missing",
    "linalg.eigvals": "aten::linalg_eigvals missing",
}
"""Those of which `export` refuses some samples, with words of the reason that it gives."""

PLACEHOLDERS = """
H _upsample_bilinear2d_aa acosh addbmm addcdiv addmv addr alias_copy angle argwhere asinh atanh block_diag
cholesky cholesky_inverse cholesky_solve column_stack combinations complex copysign corrcoef cosh
count_nonzero cov cummax cummin cumprod cumulative_trapezoid deg2rad diag diag_embed diagflat
diagonal_copy diagonal_scatter diff digamma dist dsplit dstack erfc erfinv exp2 expand_copy expm1 fft.fft
fft.fft2 fft.fftn fft.fftshift fft.hfft fft.hfft2 fft.hfftn fft.ifft fft.ifft2 fft.ifftn fft.ifftshift
fft.ihfft fft.ihfft2 fft.ihfftn fft.irfft fft.irfft2 fft.irfftn fft.rfft fft.rfft2 fft.rfftn fliplr flipud
float_power fmax fmin frac frexp geqrf gradient grid_sampler_2d grid_sampler_3d heaviside histc histogram
histogramdd hsplit hypot i0 igamma igammac index_add index_reduce.amax index_reduce.amin index_reduce.mean
index_reduce.prod inner isclose isin isneginf isposinf isreal kron kthvalue ldexp lgamma linalg.cholesky
linalg.cholesky_ex linalg.cond linalg.diagonal linalg.eigh linalg.eigvalsh linalg.householder_product
linalg.inv linalg.inv_ex linalg.ldl_factor linalg.ldl_factor_ex linalg.ldl_solve linalg.lstsq linalg.lu
linalg.lu_factor linalg.lu_factor_ex linalg.lu_solve linalg.matrix_norm linalg.matrix_power
linalg.matrix_rank linalg.matrix_rank.hermitian linalg.multi_dot linalg.pinv linalg.pinv.hermitian
linalg.pinv.singular linalg.qr linalg.slogdet linalg.solve linalg.solve_ex linalg.solve_triangular
linalg.svd linalg.svdvals linalg.tensorinv linalg.tensorsolve linalg.vander linalg.vecdot logaddexp
logaddexp2 logcumsumexp logspace.tensor_overload lu lu_solve lu_unpack mH mT masked.cumprod
masked.logaddexp masked.median matrix_exp median mode msort mvlgamma.mvlgamma_p_1 mvlgamma.mvlgamma_p_3
mvlgamma.mvlgamma_p_5 nanmean nanmedian nanquantile nansum narrow_copy nextafter
nn.functional.adaptive_avg_pool1d nn.functional.adaptive_avg_pool2d nn.functional.adaptive_avg_pool3d
nn.functional.adaptive_max_pool1d nn.functional.adaptive_max_pool2d nn.functional.adaptive_max_pool3d
nn.functional.bilinear nn.functional.binary_cross_entropy nn.functional.channel_shuffle
nn.functional.cosine_embedding_loss nn.functional.ctc_loss nn.functional.grid_sample
nn.functional.hinge_embedding_loss nn.functional.huber_loss nn.functional.interpolate.area
nn.functional.interpolate.nearest-exact nn.functional.l1_loss nn.functional.margin_ranking_loss
nn.functional.max_unpool1d nn.functional.max_unpool2d nn.functional.max_unpool3d
nn.functional.multi_margin_loss nn.functional.multilabel_margin_loss nn.functional.pdist
nn.functional.poisson_nll_loss nn.functional.rms_norm nn.functional.smooth_l1_loss
nn.functional.soft_margin_loss nn.functional.threshold nn.functional.triplet_margin_loss nonzero_static
norm.nuc ormqr permute_copy pinverse polar polygamma.polygamma_n_0 polygamma.polygamma_n_1
polygamma.polygamma_n_2 polygamma.polygamma_n_3 polygamma.polygamma_n_4 positive put qr quantile rad2deg
ravel real renorm rot90 scatter_reduce.amax scatter_reduce.amin scatter_reduce.mean scatter_reduce.prod
scatter_reduce.sum searchsorted select_scatter sgn signbit sinc sinh slice_scatter special.airy_ai
special.bessel_j0 special.bessel_j1 special.bessel_y0 special.bessel_y1 special.chebyshev_polynomial_t
special.chebyshev_polynomial_u special.chebyshev_polynomial_v special.chebyshev_polynomial_w special.entr
special.erfcx special.hermite_polynomial_h special.hermite_polynomial_he special.i0e special.i1
special.i1e special.laguerre_polynomial_l special.legendre_polynomial_p special.log_ndtr
special.modified_bessel_i0 special.modified_bessel_i1 special.modified_bessel_k0
special.modified_bessel_k1 special.ndtr special.ndtri special.polygamma.special_polygamma_n_0
special.scaled_modified_bessel_k0 special.scaled_modified_bessel_k1 special.shifted_chebyshev_polynomial_t
special.shifted_chebyshev_polynomial_u special.shifted_chebyshev_polynomial_v
special.shifted_chebyshev_polynomial_w special.spherical_bessel_j0 special.xlog1py special.zeta
split_with_sizes_copy squeeze_copy stft sum_to_size svd t_copy take_along_dim trace transpose_copy
trapezoid trapz triangular_solve trunc unbind_copy unfold_copy unique_consecutive unsqueeze_copy vdot
view_as_complex view_copy vsplit xlogy
""".split()  # noqa: SIM905
"""Those that a plain export leaves as placeholders."""
