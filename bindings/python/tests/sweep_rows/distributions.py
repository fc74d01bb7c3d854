"""Samplers and densities."""

from operator_check import values
from sweep_row import REFUSED, ZERO, row, rows

A, B = (values(2, 3, dtype="float64", low=low, high=low + 0.3) for low in (0.2, 0.6))
SAMPLES = values(2, 3, 4, dtype="float64", low=0.5, high=3)

ONE_PARAMETER = ["exponential", "poisson"]
TWO_PARAMETERS = "uniform normal gamma negative_binomial generalized_negative_binomial".split()
LAWS = [(law, [A]) for law in ONE_PARAMETER] + [(law, [A, B]) for law in TWO_PARAMETERS]
FIXED = {"random": True, "gradient": ZERO}
# These draw float32 only, so the differences must take a step that float32 resolves.
SINGLE = [A.astype("float32") + 1, B.astype("float32")]

ROWS = [
    *(row(f"_random_{law}", shape=(2, 3), random=True) for law, _ in LAWS),
    *(row(f"_random_{law}_like", [A], **FIXED) for law, _ in LAWS),
    *(row(f"_sample_{law}", inputs, shape=(4,), **FIXED) for law, inputs in LAWS),
    *(
        row(f"_random_pdf_{law}", [SAMPLES, *inputs], gradient=[1, 2][: len(inputs)])
        for law, inputs in LAWS
    ),
    *rows("_random_pdf_normal _random_pdf_gamma", [SAMPLES, A, B], is_log=True),
    row("_random_pdf_dirichlet", [SAMPLES, SAMPLES[:, 0]], is_log=True),
    row("_random_randint", low=-2, high=5, shape=(2, 3), random=True),
    row("_shuffle", [A], random=True, gradient=REFUSED),
    row("_sample_multinomial", [A], shape=(4,), get_prob=True, random=True),
    row("_sample_unique_zipfian", range_max=9, shape=(2, 4), random=True),
    *rows("_npi_uniform _npi_uniform_n", [A, B], low=None, high=None, **FIXED),
    row("_npi_gamma", [A], shape=None, scale=2, dtype="float64", **FIXED),
    row("_npi_normal", [A, B], loc=None, scale=None, dtype="float64", random=True),
    row("_npi_normal_n", [B], loc=1, scale=None, size=(4,), dtype="float64", random=True),
    *rows("_npi_gumbel _npi_logistic", SINGLE, loc=None, scale=None, random=True),
    *rows("_npi_exponential _npi_rayleigh", SINGLE[:1], scale=None, random=True),
    *rows("_npi_weibull _npi_pareto", SINGLE[:1], random=True),
    row("_npi_powerd", [A], **FIXED),
    row("_npi_bernoulli", [A], prob=None, logit=None, is_logit=False, **FIXED),
    row("_npi_choice", [A[0]], a=3, size=(2,), weighted=True, empty=REFUSED, **FIXED),
    row("_npi_multinomial", [A[0] / 3], n=7, size=(2,), **FIXED),
]
