"""Ports of the cases in which a layer saturates or overflows. Each original describes its fault."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from cases import attention_fully_masked_row as masked
from cases import bernoulli_absorbed_epsilon as bernoulli
from cases import fp16_attention_score_overflow as scored
from cases import fp16_l2_normalize_underflow
from cases import softmax_log_cross_entropy as classifier
from cases import vae_kl_exp_overflow as vae
from porting import Port, linear, ports


class WindowAttention(Port):
    def __init__(self, repaired: bool) -> None:
        super().__init__(repaired)
        self.qkv = linear(masked.QKV)
        self.register_buffer("window", torch.tensor(masked.WINDOW))

    def forward(self, x: Tensor) -> Tensor:
        allowed = self.window & (x != 0).any(dim=2)[:, None, :]
        q, k, v = self.qkv(x).chunk(3, dim=2)
        scores = q @ k.transpose(1, 2) / math.sqrt(8)
        scores = scores.masked_fill(~allowed, -1e9 if self.repaired else -math.inf)
        return (functional.softmax(scores, dim=-1) * allowed) @ v


class BernoulliDecoder(Port):
    def __init__(self, repaired: bool) -> None:
        super().__init__(repaired)
        self.decoder = nn.Sequential(linear(bernoulli.W1), nn.ReLU(), linear(bernoulli.W2))
        self.register_buffer("pixels", torch.tensor(bernoulli.PIXELS))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.decoder(x)
        p = torch.sigmoid(logits)
        if self.repaired:
            log_on, log_off = functional.logsigmoid(logits), functional.logsigmoid(-logits)
        else:
            log_on, log_off = torch.log(1e-10 + p), torch.log(1e-10 + 1 - p)
        return -(self.pixels * log_on + (1 - self.pixels) * log_off).sum(dim=1), p


class HalfAttention(Port):
    def __init__(self, repaired: bool) -> None:
        super().__init__(repaired)
        self.query, self.key = linear(scored.WQ), linear(scored.WK)

    def forward(self, x: Tensor) -> Tensor:
        q, k = self.query(x).half(), self.key(x).half().transpose(1, 2)
        scores = (q * 0.125) @ k if self.repaired else (q @ k) * 0.125
        return scores.float().softmax(dim=-1)


class HalfNormalize(Port):
    """PyTorch sums the squares in float32, so every element must round to 0 (below 3e-8)."""

    def forward(self, x: Tensor) -> Tensor:
        half = x.half()
        return functional.normalize(half.float() if self.repaired else half).float()


class Classifier(Port):
    """PyTorch keeps denormals, so the logit gap must reach 104, where the original needs 87."""

    def __init__(self, repaired: bool) -> None:
        super().__init__(repaired)
        self.head = linear(classifier.W)
        self.register_buffer("label", torch.tensor(classifier.LABEL))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.head(x.flatten(1))
        probs = functional.softmax(logits, dim=1)
        log_probs = functional.log_softmax(logits, dim=1) if self.repaired else probs.log()
        return -(self.label * log_probs).sum(dim=1), probs


class GaussianEncoder(Port):
    def __init__(self, repaired: bool) -> None:
        super().__init__(repaired)
        self.encoder = nn.Sequential(linear(vae.W1), nn.ReLU(), linear(vae.W2))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, log_var = self.encoder(x).chunk(2, dim=1)
        if self.repaired:
            log_var = log_var.clamp(-30, 20)
        return 0.5 * (log_var.exp() + mean.pow(2) - 1 - log_var).sum(dim=1), mean, log_var


CASES = ports(
    {
        masked: WindowAttention,
        bernoulli: BernoulliDecoder,
        scored: HalfAttention,
        fp16_l2_normalize_underflow: HalfNormalize,
        classifier: Classifier,
        vae: GaussianEncoder,
    }
)
