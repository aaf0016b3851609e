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
# # Take a private step by hand
#
# A trained model can give away who was in its training set. Differential privacy
# {cite:p}`dwork2006` limits that: adding or removing one patient may change the chance of any
# result by a factor of at most $e^\varepsilon$, apart from a tiny chance $\delta$. The smaller
# $\varepsilon$, the stronger the promise. DP-SGD {cite:p}`abadi2016` keeps it with three changes to
# gradient descent: *sample*, *clip* and *add noise*. We make them in NumPy, then with TensorFlow
# Privacy, and see what they do to a rare outcome.
#
# ## Patients and their gradients
#
# We simulate patients with ten predictors and a constant, of whom about one in twenty dies.

# %%
import numpy as np
from scipy.special import expit

rng = np.random.default_rng(0)
N, RATE, CLIP, NOISE, STEPS, LEARNING_RATE = 10_000, 0.02, 1.0, 1.0, 1000, 0.3
BATCH = RATE * N  # on average

x = np.column_stack([rng.normal(size=(N, 10)), np.ones(N)])
died = rng.random(N) < expit(x[:, :4].sum(axis=1) / 2 - 3.4)

# %% [markdown]
# In logistic regression a patient's gradient is her row times her error, $g_i = (p_i - y_i)\,x_i$.
# We keep the gradients apart, a row for each patient.


# %%
def gradients(weights, rows):
    return (expit(x[rows] @ weights) - died[rows])[:, None] * x[rows]


# %% [markdown]
# ## One step
#
# **Sample.** Each patient tosses her own coin, so the size of a batch varies. An observer cannot
# tell whether she was in it, and the accountant will count on that.

# %%
weights = np.append(np.zeros(10), -3.0)  # a start that gives everyone a risk of 5%
batch = rng.random(N) < RATE

# %% [markdown]
# **Clip.** Shrink each gradient to a length of at most $C$. Then no patient, however unusual, can
# move the sum by more than $C$.


# %%
def clipped_sum(each, clip):
    lengths = np.linalg.norm(each, axis=1, keepdims=True)
    return (each / np.maximum(1, lengths / clip)).sum(axis=0)


each = gradients(weights, batch)
total = clipped_sum(each, CLIP)
outlier = np.vstack([each, np.full(11, 1e6)])
assert np.isclose(np.linalg.norm(clipped_sum(outlier, CLIP) - total), CLIP)

# %% [markdown]
# **Add noise**, of deviation $\sigma C$, to hide a change of that size. Then divide by the
# *expected* size of a batch. The actual size is a fact about the patients, and has had no noise.
# With a learning rate $\eta$, a batch $B$ and a chance $q$ of being in it:
#
# $$
# \theta \leftarrow \theta - \frac{\eta}{qN} \Big(\sum_{i \in B} \operatorname{clip}(g_i)
#   + \mathcal N(0, \sigma^2 C^2 I)\Big)
# $$


# %%
def step(weights, batch, clip, deviation):
    total = clipped_sum(gradients(weights, batch), clip)
    return weights - LEARNING_RATE * (total + rng.normal(0, deviation, total.shape)) / BATCH


# %% [markdown]
# The library's ledger, through which every private release passes, makes the same sum.

# %%
from ehrstudy.backend import tf  # TensorFlow, without its log lines
from ehrstudy.privacy import Ledger

theirs = Ledger(public=True, seed=0).release("a step", each, clip=CLIP, noise=0.0)
np.testing.assert_allclose(total, theirs, atol=1e-6)

# %% [markdown]
# ## The same step with TensorFlow Privacy
#
# Its optimisers stand in for Keras's. The one rule is to hand over a loss for *each* patient, not
# their mean. They divide by the size of the batch that they get, so we allow for that in the
# learning rate.

# %%
from tensorflow_privacy import VectorizedDPKerasSGDOptimizer


def keras_step(noise):
    theta = tf.Variable(weights[:, None], dtype=tf.float32)
    rows, labels = np.float32(x[batch]), np.float32(died[batch, None])
    rate = LEARNING_RATE * batch.sum() / BATCH
    sgd = VectorizedDPKerasSGDOptimizer(CLIP, noise, learning_rate=rate)
    with tf.GradientTape(persistent=True) as tape:
        losses = tf.nn.sigmoid_cross_entropy_with_logits(labels, rows @ theta)[:, 0]
    sgd.minimize(losses, [theta], tape=tape)
    return theta.numpy()[:, 0]


# %% [markdown]
# With the noise off, the two steps must be the same.

# %%
np.testing.assert_allclose(keras_step(noise=0.0), step(weights, batch, CLIP, 0.0), atol=1e-5)

# %% [markdown]
# Beneath the optimiser is a *query*, which clips, sums and adds noise. It also returns an *event*,
# which says what was released. Its noise must have the deviation that the event claims.

# %%
from tensorflow_privacy import GaussianSumQuery

tf.random.set_seed(0)
query = GaussianSumQuery(l2_norm_clip=CLIP, stddev=NOISE * CLIP)
noised, _, event = query.get_noised_result(tf.zeros(10_000), query.initial_global_state())
assert np.isclose(np.std(noised), event.noise_multiplier * CLIP, rtol=0.05)

# %% [markdown]
# ## Account for it
#
# Google's `dp_accounting` turns events into $\varepsilon$. Ours is a Gaussian release, on a Poisson
# sample, repeated for every step.

# %%
import dp_accounting as dp


def epsilon(*events, delta=1e-5):
    accountant = dp.pld.PLDAccountant(value_discretization_interval=1e-3)
    return accountant.compose(dp.ComposedDpEvent(list(events))).get_epsilon(delta)


release = dp.GaussianDpEvent(float(event.noise_multiplier))
training = dp.SelfComposedDpEvent(dp.PoissonSampledDpEvent(RATE, release), STEPS)
print(f"One release on everyone: ε = {epsilon(release):.2f}")
print(f"{STEPS:,} sampled steps: ε = {epsilon(training):.2f}")

# %% [markdown]
# Sampling is what makes so many steps affordable. The clip norm does not enter, since the noise
# grows with it. The library's accountant agrees.

# %%
from ehrstudy.privacy import Charge, accounting

theirs, _ = accounting.epsilon([Charge("DP-SGD", NOISE, RATE, STEPS)], 1e-5)
assert np.isclose(epsilon(training), theirs, rtol=0.01)

# %% [markdown]
# ## The trap: clipping silences a rare outcome
#
# Train four times, with and without each of the two changes, and score on new patients. *AUROC* is
# the chance that a patient who dies is ranked above one who lives.


# %%
def train(clip, deviation):
    path = [np.zeros(11)]
    for _ in range(STEPS):
        path.append(step(path[-1], rng.random(N) < RATE, clip, deviation))
    return np.mean(path[STEPS // 2 :], axis=0)  # an average of private weights is private too


arms = {"Neither": (np.inf, 0), "Noise alone": (np.inf, NOISE * CLIP)}
arms |= {"Clipping alone": (CLIP, 0), "Both: DP-SGD": (CLIP, NOISE * CLIP)}
fits = {name: train(*arm) for name, arm in arms.items()}

# %%
from sklearn.metrics import roc_auc_score

new_x = np.column_stack([rng.normal(size=(N, 10)), np.ones(N)])
new_died = rng.random(N) < expit(new_x[:, :4].sum(axis=1) / 2 - 3.4)


def score(name, weights):
    risk = expit(new_x @ weights)
    auroc, level = roc_auc_score(new_died, risk), risk.sum() / new_died.sum()
    print(f"{name}: AUROC {auroc:.3f}, {level:.2f} times the deaths")
    return level


levels = {name: score(name, fit) for name, fit in fits.items()}
assert levels["Clipping alone"] < levels["Noise alone"] / 2

# %% [markdown]
# AUROC hardly moves, and the noise does no harm. Yet with clipping the model predicts a fraction of
# the deaths. To see why, look at the lengths of the gradients in the model without privacy.

# %% tags=["hide-input"]
from ehrstudy import plots
from ehrstudy.study.display import show_figure

lengths = np.linalg.norm(gradients(fits["Neither"], slice(None)), axis=1)
figure, axes = plots.panels(height=2.6)
for name, who in {"Lived": ~died, "Died": died}.items():
    label = f"{name}: {np.mean(lengths[who] > CLIP):.0%} are clipped"
    shares = np.full(who.sum(), 1 / who.sum())
    axes.hist(lengths[who], np.geomspace(0.003, 8, 50), weights=shares, alpha=0.8, label=label)
axes.axvline(CLIP, color=plots.BLACK, linestyle="--", label="The clip norm")
axes.set(xscale="log", xlabel="Length of a patient's gradient", ylabel="Share of the group")
axes.legend()
alt = "Survivors' gradients lie below the clip norm, and those of patients who died lie above it."
show_figure(figure, "Clipping falls on those who died. Data: simulated.", alt)

# %% [markdown]
# At the optimum, a few long gradients that say "higher" balance many short ones that say "lower".
# Clipping cuts only the long ones, so the risks sink until the two sides balance again.
#
# ## A repair, and its price
#
# Mostly the level is wrong, and one number sets it. Release predicted less observed deaths, with
# noise, at a few shifts of the intercept. Then take the shift at which that is zero.

# %%
private, shifts = fits["Both: DP-SGD"], np.linspace(0, 4, 9)
errors = expit((x @ private)[:, None] + shifts) - died[:, None]  # predicted less observed
bound, multiplier = np.sqrt(len(shifts)), 5.0  # no patient's row is longer than the bound
excess = clipped_sum(errors, bound) + rng.normal(0, multiplier * bound, len(shifts))

repaired = private + np.append(np.zeros(10), np.interp(0, np.sort(excess), shifts))
assert 0.8 < score("Repaired", repaired) < 1.25
print(f"In all, ε = {epsilon(training, dp.GaussianDpEvent(multiplier)):.2f}")

# %% [markdown]
# That release read the patients, so it is charged. The same goes for all that a fit learns from
# them: means, scales, when to stop, and even `N`, which we took as public. And our noise had a
# seed, so anyone could subtract it. [The library](../../docs/privacy.md) sees to each of these.
#
# ## Try it
#
# - Raise `CLIP` to 4. The deaths come back, and so the assertion on them fails. What did it cost?
# - Make death as common as survival, by changing −3.4 to 0 in both cohorts. Does clipping still
#   bias the risks?
# - Find the `NOISE` that gives ε = 1.
#
# [The next chapter](../privacy.ipynb) runs DP-SGD on real patients.
