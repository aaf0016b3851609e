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
# A regression needs every input of every patient, but health records are full of
# {term}`missing values <missing value>`. Deep Survival Analysis {cite:p}`ranganath2016` takes
# another approach. It assumes that a few hidden numbers produce both a patient's record and her
# time to the event. These are her {term}`latent variables <latent variable>`, or *latents*.
# Whatever was recorded tells us about the latents, and the latents tell us about the time.
#
# In this lesson we build that model from TensorFlow Probability's distributions. We simulate
# patients from it, and then try to recover their latents from their records.
#
# **Prerequisites.** You should be able to read NumPy, and know what a normal distribution, a
# likelihood and gradient descent are. You need no TensorFlow or survival analysis.
#
# We will often need a positive number, such as a variance. The function {term}`softplus`,
# $\log(1 + e^x)$, turns any number $x$ into a positive one.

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
# Our patients have three latents, six measurements, a sex and four diagnosis codes. The model's
# weights say how these are related, and training would normally learn them. We draw them at random
# instead, so that we know the truth. We keep the library's names for the weights, so that the
# library can check our work later.

# %%
from ehrstudy.survival.config import PAPER
from ehrstudy.survival.deep import generative

K, MEASUREMENTS, CODES, PATIENTS = 3, 6, 4, 400
config, rng = PAPER.but(latents=K, depth=2), np.random.default_rng(0)
w = generative.initial_weights(config, MEASUREMENTS - 1, CODES, rng)  # it adds one for age
w["values"] = rng.normal(size=w["values"].shape)
w["codes"] = rng.normal(size=w["codes"].shape)
w["weibull"][:, 0] = 1 / np.sqrt(K)
w = {name: tf.constant(value, tf.float32) for name, value in w.items()}

# %% [markdown]
# ## The latents
#
# A {term}`deep exponential family` {cite:p}`ranganath2015` is a stack of layers of latents. The top
# layer $u$ is standard normal. It sets the mean and the variance of the layer $z$ below it, through
# two small {term}`neural networks <neural network>`, or *perceptrons*, $\mu$ and $v$:
#
# $$
# z \mid u \sim \mathcal N\big(\mu(u),\ \operatorname{softplus} v(u)\big).
# $$
#
# Together, these two distributions are the {term}`prior`: what the model believes about a patient's
# latents before it has seen her record.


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
# Once $z$ is known, all the parts of the record are independent of each other. Each measurement has
# a Student-t distribution, centred on a linear function of $z$. That distribution is like a normal
# one with more extreme values, so one mistyped value does not pull the latents far. The log odds of
# being male are also linear in $z$, and use the last column of the same weights.


# %%
def p_values(z):
    modes = z @ w["values"] + w["values.bias"]
    return tfd.StudentT(5.0, modes[..., :-1], 0.1 + softplus(w["values.scale"]))


def p_male(z):
    return tfd.Bernoulli(logits=(z @ w["values"] + w["values.bias"])[..., -1:])


# %% [markdown]
# A code, such as a diagnosis, is either present or absent. It is present with probability
# $1 - e^{-r}$, which is the chance that a Poisson count with rate $r$ is not zero. The rate must be
# positive, so we multiply $\operatorname{softplus}(z)$ by positive weights.


# %%
def p_codes(z):
    loadings = tf.exp(w["codes"]) / (CODES * (K + 1))  # the last column is a base rate
    rate = softplus(z) @ tf.transpose(loadings[:, :-1]) + loadings[:, -1]
    return tfd.Bernoulli(probs=1 - tf.exp(-rate))


# %% [markdown]
# The time to the event has a Weibull distribution, a common model of waiting times. We give it a
# shape of 2. This makes the {term}`hazard`, which is the rate of events among patients who have not
# yet had one, grow in proportion to time. The latents set the distribution's scale $\lambda$. The
# smaller the scale, the sooner the event tends to come.


# %%
def p_time(z):
    total = z @ w["weibull"][:, :1] + w["weibull.bias"][0]
    return tfd.Weibull(concentration=2.0, scale=softplus(total[..., 0] + 1) + 1e-3)


# %% [markdown]
# ## Draw some patients
#
# To simulate a patient, we draw $u$, then $z$, and then her record and her time to the event.

# %%
tf.random.set_seed(0)
true_z = p_z(p_u.sample(PATIENTS)).sample()
values, male, codes, failure = (p(true_z).sample() for p in (p_values, p_male, p_codes, p_time))

# %% [markdown]
# Real records are less complete. So we hide a third of the measurements, and end each patient's
# follow-up at a random time. If follow-up ends before her event, we know only that the event came
# later. This is called {term}`censoring`.

# %%
observed = tf.constant(rng.random(values.shape) > 1 / 3, tf.float32)
end = rng.uniform(0.2, 3, PATIENTS).astype(np.float32)
time, event = np.minimum(failure, end), failure.numpy() < end
print(f"{event.mean():.0%} have the event. {np.all(observed, 1).mean():.0%} have every value.")

# %% [markdown]
# ## The likelihood
#
# The log likelihood of a record is a sum, with one term for each observation. A missing measurement
# does not have to be filled in. The probabilities of all its possible values add up to one, and the
# log of one is zero, so we simply leave its term out.


# %%
def log_p_record(z):
    measured = observed * p_values(z).log_prob(values)
    terms = [measured, p_male(z).log_prob(male), p_codes(z).log_prob(codes)]
    return sum(tf.reduce_sum(term, -1) for term in terms)


# %% [markdown]
# The time has a likelihood too. For a patient with an event, it is the Weibull density at her time.
# For a censored patient, it is the chance of staying free of the event for that long,
# $S(t) = e^{-(t/\lambda)^2}$. We write $\log S$ ourselves, because TensorFlow Probability's
# `log_survival_function` rounds a very small $S$ to zero before it takes the logarithm.


# %%
def log_p_time(z):
    weibull = p_time(z)
    return tf.where(event, weibull.log_prob(time), -((time / weibull.scale) ** 2))


# %% [markdown]
# ## The evidence lower bound
#
# We want the {term}`posterior`: the distribution of a patient's latents once we have seen her
# record $x$. Computing it exactly would need the probability of the record, $p(x)$, which is called
# the *evidence*. That is an integral over all possible latents, and there is no formula for it.
#
# So we approximate each patient's posterior with a normal distribution $q$. To judge $q$ we use the
# {term}`KL divergence`, which is zero if two distributions are the same and grows as they differ.
# With $\mathbb E_q$ for the mean over draws from $q$, every $q$ satisfies
#
# $$
# \begin{aligned}
# \log p(x) \ge{} & \mathbb E_q \log p(x \mid z) - \mathrm{KL}\big(q(u) \,\|\, p(u)\big) \\
# & - \mathbb E_q\, \mathrm{KL}\big(q(z) \,\|\, p(z \mid u)\big).
# \end{aligned}
# $$
#
# The right side is the *evidence lower bound*, or ELBO. Its first term rewards latents that explain
# the record, and the two KL terms penalise latents that are far from the prior. The two sides
# differ by exactly the KL divergence between $q$ and the true posterior. So raising the bound
# brings $q$ closer to the posterior.
#
# We estimate each $\mathbb E_q$ from a single draw of the latents. We write that draw as
# `mean + scale * noise`, where `mean` and `scale` are the mean and the standard deviation of $q$,
# and `noise` is standard normal. This lets us take the bound's {term}`gradient` with respect to
# `mean` and `scale` {cite:p}`kingma2014`.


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
# Given the same $q$ and the same noise, the library's bound must equal ours. The next cell only
# rearranges our data for the library, so you can skim it. The library's arrays have an extra axis
# for the months of a patient's record. The library also lists only the codes that are present,
# because most of a hospital's thousands of codes are absent.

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
# In training, the bound has one more term, $\mathbb E_q \log p(t \mid z)$, for the time $t$. The
# library computes that term by numerical integration, and the mean of many random draws must agree
# with it. The library also allows a {term}`competing event`, which we switch off with a weight of
# zero.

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
# Now we raise the bound by gradient ascent, adjusting every patient's $q$ at once. Real training
# would also adjust the weights `w`, to raise the same bound.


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
# With only three latents in a layer, we can also estimate the evidence directly, by averaging
# $p(x \mid z)$ over many draws from the prior. The bound should rise toward the log of the
# evidence, and stay below it. Both are natural logarithms of a probability, and their unit is
# called the {term}`nat`.

# %%
bounds, inferred = infer(with_time=False)
prior = p_z(p_u.sample(5000)).sample()[:, None]
evidence = np.mean(tf.reduce_logsumexp(log_p_record(prior), 0) - np.log(len(prior)))
assert bounds[:10].mean() < bounds[-100:].mean() < evidence

# %% tags=["hide-input"]
figure, (left, right) = plots.panels(2, height=2.7)
left.plot(bounds, label="ELBO")
left.axhline(evidence, color=plots.BLACK, linestyle="--", label="log p(x)")
left.set(xlabel="Step", ylabel="Nats per patient")
left.legend()
right.scatter(p_time(true_z).scale, p_time(inferred).scale, s=8)
right.set(xlabel="True scale of the Weibull", ylabel="Inferred from the record")
alt = "The bound rises to just below the evidence. Inferred scales follow the true ones."
caption = "The bound at each step (left), and inferred against true Weibull scales (right)."
show_figure(figure, f"{caption} Data: simulated.", alt)

# %% [markdown]
# The left panel shows the bound, averaged over the patients, at each step. It rises quickly, and
# levels off just below the dashed line of the log evidence. So $q$ has come close to the posterior.
#
# In the right panel each point is a patient. It compares her true Weibull scale with the scale that
# we inferred from her record alone. The two rise together, although a third of the measurements are
# missing and we never used her time.
#
# ## The trap: a posterior that saw the answer
#
# In training, $q$ is fitted to the patient's time as well as her record. It is tempting to use
# those posteriors to score the model. To see why that is wrong, we compute each patient's risk from
# three versions of her latents. We score each by {term}`concordance`, the share of pairs of
# patients in which the one at higher risk has the earlier event.

# %%
from lifelines.utils import concordance_index

latents = {"The record alone": inferred, "The true latents": true_z}
latents["The record and the time"] = infer(with_time=True)[1]
scores = {name: concordance_index(time, p_time(z).scale, event) for name, z in latents.items()}
for name, score in scores.items():
    print(f"{name}: {score:.3f}")
assert max(scores, key=scores.get) == "The record and the time"

# %% [markdown]
# The latents that were inferred from the record and the time score higher than the true latents. No
# real prediction can expect to do that. The score is inflated, because those latents already
# contain the answer. For this reason, `DeepSurvival` predicts from the record alone.
#
# This lesson's model is that of the Deep Survival Analysis paper, which is `DeepSurvival(PAPER)` in
# the library. The default, `DeepSurvival()`, trains a similar model but [predicts with a spline
# regression](../../docs/survival.md).
#
# ## Try it
#
# - Hide nine tenths of the measurements. Which concordance falls, and what information is left?
# - Fill the missing values with zeros, and mark them as observed. What happens to the inferred
#   scales?
# - Make `p_values` a normal distribution, and add 50 to one value. The check against the library
#   now fails, as it should. How far do that patient's latents move?
#
# [The next chapter](../survival.ipynb) also learns the weights, from real patients.
