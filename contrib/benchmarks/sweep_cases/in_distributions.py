from collections.abc import Callable
from typing import Any

from torch import distributions as d
from torch.distributions import transforms

from sweep_terms import *


def kl(family: Any, *names: str) -> Callable[..., Any]:
    """The divergence of two of a family. The first half of the arguments is for the first."""

    def divergence(*arguments: Any) -> Any:
        halves = arguments[: len(names)], arguments[len(names) :]
        return d.kl_divergence(*(family(**dict(zip(names, each, strict=True))) for each in halves))

    return divergence


def log_det(transform: Any) -> Callable[..., Any]:
    return lambda x: transform.log_abs_det_jacobian(x, transform(x))


P, POS = PROBABILITY, POSITIVE
LINES = {
    "KL Bernoulli, logits": line(kl(d.Bernoulli, "logits"), x=REAL, y=REAL),
    "KL Bernoulli, probs": line(kl(d.Bernoulli, "probs"), x=P, y=P),
    "KL Poisson": line(kl(d.Poisson, "rate"), x=NONNEGATIVE, y=NONNEGATIVE),
    "KL Categorical, logits": line(kl(d.Categorical, "logits"), x=REAL(3), y=REAL(3)),
    "KL Geometric": line(kl(d.Geometric, "logits"), x=REAL, y=REAL),
    "KL Binomial": line(lambda x, y: d.kl_divergence(d.Binomial(5, logits=x), d.Binomial(5, logits=y)), x=REAL, y=REAL),
    "KL ContinuousBernoulli": line(kl(d.ContinuousBernoulli, "probs"), x=P, y=P),
    "KL Normal": line(kl(d.Normal, "loc", "scale"), x=REAL, y=POS, z=REAL, w=POS),
    "KL Laplace": line(kl(d.Laplace, "loc", "scale"), x=REAL, y=POS, z=REAL, w=POS),
    "KL Gumbel": line(kl(d.Gumbel, "loc", "scale"), x=REAL, y=POS, z=REAL, w=POS),
    "KL Gamma": line(kl(d.Gamma, "concentration", "rate"), x=POS, y=POS, z=POS, w=POS),
    "KL Dirichlet": line(kl(d.Dirichlet, "concentration"), x=POS(3), y=POS(3)),
    "Bernoulli.entropy": line(lambda x: d.Bernoulli(logits=x).entropy(), x=REAL),
    "Categorical.entropy": line(lambda x: d.Categorical(probs=x).entropy(), x=SIMPLEX),
    "Geometric.entropy": line(lambda x: d.Geometric(logits=x).entropy(), x=REAL),
    "Binomial.entropy": line(lambda x: d.Binomial(5, probs=x).entropy(), x=P),
    "ContinuousBernoulli.entropy": line(lambda x: d.ContinuousBernoulli(x).entropy(), x=P),
    "ContinuousBernoulli.stddev": line(lambda x: d.ContinuousBernoulli(x).stddev, x=P),
    "ContinuousBernoulli.icdf": line(lambda x, y: d.ContinuousBernoulli(x).icdf(y), x=P, y=P),
    "Kumaraswamy.variance": line(lambda x, y: d.Kumaraswamy(x, y).variance, x=POS, y=POS),
    "Kumaraswamy.log_prob": line(lambda x, y, t: d.Kumaraswamy(x, y).log_prob(t), x=POS, y=POS, target=P),
    "Beta.log_prob": line(lambda x, y, t: d.Beta(x, y).log_prob(t), x=POS, y=POS, target=P),
    "Dirichlet.log_prob": line(lambda x, t: d.Dirichlet(x).log_prob(t), x=POS(3), target=SIMPLEX(3)),
    "Gamma.log_prob": line(lambda x, y, t: d.Gamma(x, y).log_prob(t), x=POS, y=POS, target=NONNEGATIVE),
    "Poisson.log_prob": line(lambda x, t: d.Poisson(x).log_prob(t), x=NONNEGATIVE, target=BINARY),
    "Geometric.log_prob": line(lambda x, t: d.Geometric(logits=x).log_prob(t), x=REAL, target=BINARY),
    "NegativeBinomial.log_prob": line(lambda x, y, t: d.NegativeBinomial(x, logits=y).log_prob(t), x=NONNEGATIVE, y=REAL, target=BINARY),
    "Weibull.log_prob": line(lambda x, y, t: d.Weibull(x, y).log_prob(t), x=POS, y=POS, target=POS),
    "Gumbel.log_prob": line(lambda x, y, t: d.Gumbel(x, y).log_prob(t), x=REAL, y=POS, target=REAL),
    "StudentT.log_prob": line(lambda x, y, t: d.StudentT(x, 0, y).log_prob(t), x=POS, y=POS, target=REAL),
    "VonMises.log_prob": line(lambda x, y, t: d.VonMises(x, y).log_prob(t), x=ANGLE, y=POS, target=ANGLE),
    "VonMises.variance": line(lambda x: d.VonMises(0 * x, x).variance, x=POS),
    "LogitRelaxedBernoulli.log_prob": line(lambda x, t: d.relaxed_bernoulli.LogitRelaxedBernoulli(x.new_tensor(0.5), logits=x).log_prob(t), x=REAL, target=REAL),
    "LogNormal.variance": line(lambda x, y: d.LogNormal(x, y).variance, x=REAL, y=POS),
    "Laplace.icdf": line(lambda x, y: d.Laplace(x, 1).icdf(y), x=REAL, y=P),
    "MultivariateNormal.log_prob": line(lambda x, t: d.MultivariateNormal(0 * t, x).log_prob(t), x=COVARIANCE, target=SMALL(3)),
    "TanhTransform.log_det": line(log_det(transforms.TanhTransform()), x=REAL),
    "StickBreakingTransform.log_det": line(log_det(transforms.StickBreakingTransform()), x=REAL(3)),
    "CorrCholeskyTransform.log_det": line(log_det(transforms.CorrCholeskyTransform()), x=SMALL(3)),
    "SoftplusTransform.inv": line(transforms.SoftplusTransform().inv, x=POS),
}
