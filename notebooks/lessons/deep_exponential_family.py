# ---
# jupyter:
#   jupytext:
#     formats: ipynb,py:percent
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # Build a deep exponential family
#
# A regression needs every input of every patient. Deep Survival Analysis
# {cite:p}`ranganath2016` turns the problem round: a few hidden numbers, the *latents*, produce both
# the record and the time to the event. Whatever was recorded tells us about the latents, and they
# tell us about the time. Here we build that model from TensorFlow Probability's distributions, draw
# simulated patients from it, and infer their latents again.

# %%
import numpy as np

from ehrstudy import plots
from ehrstudy.backend import tf  # TensorFlow, without its log lines
from ehrstudy.study.display import show_figure

# isort: split
from tensorflow_probability import distributions as tfd

softplus = tf.nn.softplus

# %% [markdown]
# ## The weights
#
# Our patients have three latents, six measurements, a sex and four codes. Training would learn the
# weights. We draw them at random instead, so that we know the truth, and keep the library's names
# for them, so that it can check our work.

# %%
from ehrstudy.survival.config import PAPER
from ehrstudy.survival.deep import generative

K, MEASUREMENTS, CODES, PATIENTS = 3, 6, 4, 400
config, rng = PAPER.but(latents=K, depth=2), np.random.default_rng(0)
w = generative.initial_weights(config, MEASUREMENTS - 1, CODES, rng)  # age is the other one
w["values"] = rng.normal(size=w["values"].shape)
w["codes"] = rng.normal(size=w["codes"].shape)
w["weibull"][:, 0] = 1 / np.sqrt(K)
w = {name: tf.constant(value, tf.float32) for name, value in w.items()}

# %% [markdown]
# ## The latents
#
# A deep exponential family {cite:p}`ranganath2015` is a stack of distributions. The top layer $u$
# is standard normal. It sets the mean and the variance of the layer $z$ below, through two small
# perceptrons $\mu$ and $v$:
#
# $$
# z \mid u \sim \mathcal N\big(\mu(u),\ \operatorname{softplus} v(u)\big).
# $$


# %%
def perceptron(name, u):
    hidden = tf.nn.relu(u @ w[f"{name}.hidden"] + w[f"{name}.hidden.bias"])
    return hidden @ w[name] + w[f"{name}.bias"]


def p_z(u):
    variance = softplus(perceptron("layer0.variance", u)) + 1e-4
    return tfd.Normal(perceptron("layer0.mean", u), tf.sqrt(variance))


p_u = tfd.Normal(tf.zeros(K), 1.0)

# %% [markdown]
# ## The record
#
# Given $z$, everything that we observe is independent. A measurement is Student-t around a linear
# function of $z$. Its heavy tails keep one mistyped value from dragging the latents with it. Sex
# takes the last column of the same weights.


# %%
def p_values(z):
    modes = z @ w["values"] + w["values.bias"]
    return tfd.StudentT(5.0, modes[..., :-1], 0.1 + softplus(w["values.scale"]))


def p_male(z):
    return tfd.Bernoulli(logits=(z @ w["values"] + w["values.bias"])[..., -1:])


# %% [markdown]
# A code, such as a diagnosis, is present if a Poisson count with rate $r$ is not zero, so with
# probability $1 - e^{-r}$. Positive weights keep the rate positive.


# %%
def p_codes(z):
    loadings = tf.exp(w["codes"]) / (CODES * (K + 1))  # the last column is a base rate
    rate = softplus(z) @ tf.transpose(loadings[:, :-1]) + loadings[:, -1]
    return tfd.Bernoulli(probs=1 - tf.exp(-rate))


# %% [markdown]
# The time to the event is Weibull with shape 2, so the hazard grows with time. The latents set its
# scale $\lambda$: the smaller it is, the sooner the event.


# %%
def p_time(z):
    total = z @ w["weibull"][:, :1] + w["weibull.bias"][0]
    return tfd.Weibull(concentration=2.0, scale=softplus(total[..., 0] + 1) + 1e-3)


# %% [markdown]
# ## Draw some patients
#
# To sample, go down the stack.

# %%
tf.random.set_seed(0)
true_z = p_z(p_u.sample(PATIENTS)).sample()
values, male, codes, failure = (p(true_z).sample() for p in (p_values, p_male, p_codes, p_time))

# %% [markdown]
# Real records show less. We hide a third of the measurements, and end each patient's follow-up at a
# random time. If that comes first she is *censored*: we know only that her event came later.

# %%
observed = tf.constant(rng.random(values.shape) > 1 / 3, tf.float32)
end = rng.uniform(0.2, 3, PATIENTS).astype(np.float32)
time, event = np.minimum(failure, end), failure.numpy() < end
print(f"{event.mean():.0%} have the event. {np.all(observed, 1).mean():.0%} have every value.")

# %% [markdown]
# ## The likelihood
#
# A missing measurement needs no filling in. Its density integrates to one, so its term just drops
# out of the sum.


# %%
def log_p_record(z):
    measured = observed * p_values(z).log_prob(values)
    terms = [measured, p_male(z).log_prob(male), p_codes(z).log_prob(codes)]
    return sum(tf.reduce_sum(term, -1) for term in terms)


# %% [markdown]
# An event contributes the density at its time. A censored patient contributes the chance of lasting
# that long, $S(t) = e^{-(t/\lambda)^2}$. We write $\log S$ ourselves, because the distribution's
# `log_survival_function` takes the logarithm of $1 - F(t)$, which rounds to zero in the tail.


# %%
def log_p_time(z):
    weibull = p_time(z)
    return tf.where(event, weibull.log_prob(time), -((time / weibull.scale) ** 2))


# %% [markdown]
# ## The evidence lower bound
#
# The probability of a record, $p(x)$, is an integral over the latents that has no closed form. So
# we give each patient a normal guess $q$ at her latents. For any $q$,
#
# $$
# \begin{aligned}
# \log p(x) \ge{} & \mathbb E_q \log p(x \mid z) - \mathrm{KL}\big(q(u) \,\|\, p(u)\big) \\
# & - \mathbb E_q\, \mathrm{KL}\big(q(z) \,\|\, p(z \mid u)\big).
# \end{aligned}
# $$
#
# This is the evidence lower bound, or ELBO. The first term rewards latents that explain the record,
# and the others hold them near the prior. The slack is the divergence of $q$ from the posterior,
# so raising the bound improves the guess. One draw, written as mean + scale × noise so that
# gradients pass through it {cite:p}`kingma2014`, estimates the expectations.


# %%
def elbo(mean, scale, noise):
    """Each patient's bound, and her draw of z. The arguments hold z and then u, side by side."""
    z, u = tf.split(mean + scale * noise, 2, -1)
    q = tfd.Normal(mean, scale)
    divergence = q[..., :K].kl_divergence(p_z(u)) + q[..., K:].kl_divergence(p_u)
    return log_p_record(z) - tf.reduce_sum(divergence, -1), z


# %% [markdown]
# ## Check it against the library
#
# The library's arrays have one more axis, for a patient's months. It lists only the codes that are
# present, since a hospital has thousands that are not. At any $q$ and the same noise, its bound
# must equal ours.

# %%
from ehrstudy.survival.deep.batches import Batch, Codes
from ehrstudy.training import Layers

layers, (row, code) = Layers(w), np.int32(np.nonzero(codes))
present = Codes(tf.constant(code), tf.constant(row), tf.constant([PATIENTS, 1]))
terms = generative.code_terms(layers, {"code_weight": tf.ones(CODES)}, present)
parts = values * observed, observed, 0 * observed, tf.cast(male, tf.float32)
x = Batch(*(part[:, None] for part in parts))

# %%
mean, noise = tf.random.normal((2, PATIENTS, 2 * K))
scale = tf.random.uniform(mean.shape, 0.1, 0.3)
q = generative.Posterior(mean[:, None], scale[:, None])

theirs = generative.covariate_bound(config, layers, q, noise[:, None], x, terms)
np.testing.assert_allclose(elbo(mean, scale, noise)[0], theirs[:, 0], rtol=1e-4)

# %% [markdown]
# Training adds $\mathbb E_q \log p(t \mid z)$ to the bound. The library finds that by quadrature,
# and has room for a second, competing event, which we give no weight. The mean of many draws must
# agree with it.

# %%
happened = np.stack([event, np.zeros_like(event)], -1)[:, None]
times = generative.CensoredTimes(time[:, None, None], happened, tf.constant([1.0, 0.0]))
theirs = generative.failure_bound(config, layers, q, times)

draws = tfd.Normal(mean, scale).sample(5000)[..., :K]
ours = tf.reduce_mean(log_p_time(draws), 0)
np.testing.assert_allclose(ours, theirs[:, 0], rtol=0.03, atol=0.03)

# %% [markdown]
# ## Infer the latents
#
# Now climb the bound, moving every patient's $q$ at once. Training moves the weights `w` by the
# same gradient.


# %%
def infer(with_time, steps=300):
    mean, log_scale = (tf.Variable(tf.fill((PATIENTS, 2 * K), start)) for start in (0.0, -1.0))
    adam = tf.keras.optimizers.legacy.Adam(0.03)

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            bound, z = elbo(mean, tf.exp(log_scale), tf.random.normal(mean.shape))
            loss = -tf.reduce_mean(bound + log_p_time(z) if with_time else bound)
        adam.minimize(loss, [mean, log_scale], tape=tape)
        return -loss

    return np.array([step() for _ in range(steps)]), mean[:, :K]


# %% [markdown]
# With so few latents we can afford the integral too, by averaging $p(x \mid z)$ over draws from the
# prior. The bound should rise toward it and stay below.

# %%
bounds, inferred = infer(with_time=False)
prior = p_z(p_u.sample(5000)).sample()[:, None]
evidence = np.mean(tf.reduce_logsumexp(log_p_record(prior), 0) - np.log(len(prior)))
assert bounds[:10].mean() < bounds[-100:].mean() < evidence

# %% tags=["hide-input"]
figure, (left, right) = plots.panels(2, height=2.7)
left.plot(bounds, label="ELBO")
left.axhline(evidence, color=plots.BLACK, linestyle="--", label="log p(x)")
left.set(xlabel="Step", ylabel="Nats a patient")
left.legend()
right.scatter(p_time(true_z).scale, p_time(inferred).scale, s=8)
right.set(xlabel="True scale of the Weibull", ylabel="Inferred from the record")
alt = "The bound rises to just below the evidence. Inferred scales follow the true ones."
show_figure(figure, "The bound (left), and what it recovers (right). Data: simulated.", alt)

# %% [markdown]
# Despite their missing values, the records recover much of each patient's scale without her time.
#
# ## The trap: a posterior that saw the answer
#
# In training, $q$ sees the time as well as the record. It is tempting to score those posteriors.
# *Concordance* is the share of pairs of patients in which the one at higher risk has the earlier
# event. Compare three ways to get the risk.

# %%
from lifelines.utils import concordance_index

latents = {"The record alone": inferred, "The true latents": true_z}
latents["The record and the time"] = infer(with_time=True)[1]
scores = {name: concordance_index(time, p_time(z).scale, event) for name, z in latents.items()}
for name, score in scores.items():
    print(f"{name}: {score:.3f}")
assert max(scores, key=scores.get) == "The record and the time"

# %% [markdown]
# The last beats the truth itself, which no honest prediction can. So `DeepSurvival` predicts from
# the covariates alone.
#
# ## Try it
#
# - Hide nine tenths of the measurements. Which concordance falls, and what is left to go on?
# - Fill the missing values with zeros and call them observed. What becomes of the inferred scales?
# - Make `p_values` normal, and add 50 to one value. The check against the library now fails, as it
#   should. How far do that patient's latents move?
#
# [The next chapter](../survival.ipynb) learns the weights too, from real patients.
