from functools import partial

from torchmetrics import functional as m
from torchmetrics.functional import audio, image

from sweep_terms import *

SERIES, ROWS, PICTURE = REAL(4), REAL(2, 3), PROBABILITY(1, 2, 3, 3)
LINES = {
    "log_cosh_error": line(m.log_cosh_error, x=REAL, target=REAL),
    "kl_divergence": line(m.kl_divergence, target=SIMPLEX, x=SIMPLEX),
    "jensen_shannon_divergence": line(m.regression.jensen_shannon_divergence, x=SIMPLEX, y=SIMPLEX),
    "cosine_similarity": line(m.cosine_similarity, x=ROWS, target=ROWS),
    "pearson_corrcoef": line(m.pearson_corrcoef, x=SERIES, target=SERIES),
    "concordance_corrcoef": line(m.concordance_corrcoef, x=SERIES, target=SERIES),
    "spearman_corrcoef": value(m.spearman_corrcoef, x=SERIES, target=SERIES),
    "r2_score": line(m.r2_score, x=SERIES, target=SERIES),
    "explained_variance": line(m.explained_variance, x=SERIES, target=SERIES),
    "relative_squared_error": line(m.relative_squared_error, x=SERIES, target=SERIES),
    "mean_squared_log_error": line(m.mean_squared_log_error, x=NONNEGATIVE, target=NONNEGATIVE),
    "root mean_squared_error": line(partial(m.mean_squared_error, squared=False), x=REAL, target=REAL),
    "symmetric_mape": line(m.symmetric_mean_absolute_percentage_error, x=REAL, target=REAL),
    "minkowski_distance": line(partial(m.minkowski_distance, p=3), x=REAL, target=REAL),
    "tweedie_deviance_score": line(partial(m.tweedie_deviance_score, power=1), x=POSITIVE, target=NONNEGATIVE),
    "pairwise_euclidean_distance": value(m.pairwise_euclidean_distance, x=REAL(2, 16), y=REAL(2, 16)),
    "pairwise_cosine_similarity": value(m.pairwise_cosine_similarity, x=ROWS, y=ROWS),
    "signal_noise_ratio": line(audio.signal_noise_ratio, x=COSINE(4), target=COSINE(4)),
    "scale_invariant_sdr": line(audio.scale_invariant_signal_distortion_ratio, x=COSINE(4), target=COSINE(4)),
    "peak_signal_noise_ratio": line(partial(image.peak_signal_noise_ratio, data_range=1.0), x=PICTURE, target=PICTURE),
    "spectral_angle_mapper": line(image.spectral_angle_mapper, x=PICTURE, target=PICTURE),
    "ssim": line(partial(image.structural_similarity_index_measure, sigma=0.3, data_range=1.0), x=GREY, target=GREY),
    "universal_image_quality_index": line(partial(image.universal_image_quality_index, kernel_size=(3, 3)), x=GREY, target=GREY),
    "ergas": line(image.error_relative_global_dimensionless_synthesis, x=PICTURE, target=PICTURE),
}
