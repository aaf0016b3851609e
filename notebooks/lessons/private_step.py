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
# A trained model can reveal who was in its training data.
# {term}`Differential privacy <differential privacy>` {cite:p}`dwork2006` limits that. Adding or
# removing one patient may change the chance of any result by a factor of at most $e^\varepsilon$,
# apart from a tiny allowance $\delta$. These two numbers are {term}`epsilon` and {term}`delta`. The
# smaller $\varepsilon$ is, the stronger the guarantee.
#
# {term}`DP-SGD` {cite:p}`abadi2016` gives that guarantee by making three changes to gradient
# descent: it *samples* the patients, *clips* their gradients and *adds noise*. We make those
# changes in NumPy, repeat them with TensorFlow Privacy, and see what they do to a rare outcome.
#
# **Prerequisites.** You should know NumPy, logistic regression and gradient descent. You need no
# previous knowledge of privacy, and can skim the TensorFlow code.
#
# ## Patients and their gradients
#
# We simulate patients with ten {term}`predictors <predictor>` and a constant for the intercept.
# About one patient in twenty dies.

# %%
import numpy as np
from scipy.special import expit

rng = np.random.default_rng(0)
N, RATE, CLIP, NOISE, STEPS, LEARNING_RATE = 10_000, 0.02, 1.0, 1.0, 1000, 0.3
BATCH = RATE * N  # on average

x = np.column_stack([rng.normal(size=(N, 10)), np.ones(N)])
died = rng.random(N) < expit(x[:, :4].sum(axis=1) / 2 - 3.4)

# %% [markdown]
# A patient's {term}`gradient` says how her error changes with each of the model's weights. In
# logistic regression it is $g_i = (p_i - y_i)\,x_i$. Here $x_i$ holds her predictors, $p_i$ is her
# predicted risk, and $y_i$ is 1 if she died and 0 otherwise. Ordinary training needs only the mean
# of the gradients, but we keep each patient's gradient in its own row.


# %%
def gradients(weights, rows):
    return (expit(x[rows] @ weights) - died[rows])[:, None] * x[rows]


# %% [markdown]
# ## One step
#
# **Sample.** Each step uses a random sample of the patients, called a *batch*. Each patient enters
# it independently, with the chance `RATE`, so its size varies. An observer cannot tell whether a
# given patient was in it, which strengthens the guarantee.

# %%
weights = np.append(np.zeros(10), -3.0)  # a start that gives everyone a risk of 5%
batch = rng.random(N) < RATE

# %% [markdown]
# **Clip.** A gradient's *length* is the square root of the sum of its squared entries. We shrink
# any gradient that is longer than a limit $C$ to that length. This is {term}`clipping`, and $C$ is
# the *clip norm*. Now no patient can move the sum of the gradients by more than $C$. The cell
# checks this by adding a patient with an enormous gradient.


# %%
def clipped_sum(each, clip):
    lengths = np.linalg.norm(each, axis=1, keepdims=True)
    return (each / np.maximum(1, lengths / clip)).sum(axis=0)


each = gradients(weights, batch)
total = clipped_sum(each, CLIP)
outlier = np.vstack([each, np.full(11, 1e6)])
assert np.isclose(np.linalg.norm(clipped_sum(outlier, CLIP) - total), CLIP)

# %% [markdown]
# **Add noise.** To hide a change of size $C$, we add normal noise with standard deviation
# $\sigma C$ to the sum. The number $\sigma$ is the {term}`noise multiplier`, `NOISE` in the code.
#
# We then divide by the *expected* size of a batch, because the actual size would reveal something
# about the patients. Let $\theta$ be the weights, $\eta$ the learning rate and $B$ the batch, which
# each of the $N$ patients enters with chance $q$. One step is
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
# In the library, the class `Ledger` computes and records every private sum within one analysis.
# It is not the {term}`ledger` file, which `Budget` keeps across analyses. With the noise switched
# off, its sum equals ours.

# %%
from ehrstudy.backend import tf  # TensorFlow, without its log lines
from ehrstudy.privacy import Ledger

theirs = Ledger(public=True, seed=0).release("a step", each, clip=CLIP, noise=0.0)
np.testing.assert_allclose(total, theirs, atol=1e-6)

# %% [markdown]
# ## The same step with TensorFlow Privacy
#
# An *optimiser* is the object that updates the weights. TensorFlow Privacy's optimisers replace the
# ordinary ones in Keras, TensorFlow's library of models. You must give them a separate loss for
# *each* patient, and not the mean loss. They divide by the actual size of the batch, so we adjust
# the learning rate to match our step.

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
# With the noise switched off, the two steps must be the same.

# %%
np.testing.assert_allclose(keras_step(noise=0.0), step(weights, batch, CLIP, 0.0), atol=1e-5)

# %% [markdown]
# Inside the optimiser, an object called a *query* clips, sums and adds the noise. It also returns
# an *event*, which is a record of how much noise it added. We check that the noise really has the
# standard deviation that the event states.

# %%
from tensorflow_privacy import GaussianSumQuery

tf.random.set_seed(0)
query = GaussianSumQuery(l2_norm_clip=CLIP, stddev=NOISE * CLIP)
noisy, _, event = query.get_noised_result(tf.zeros(10_000), query.initial_global_state())
assert np.isclose(np.std(noisy), event.noise_multiplier * CLIP, rtol=0.05)

# %% [markdown]
# ## Account for it
#
# Every step reveals a little. An {term}`accountant` combines the noise records of all the steps,
# and gives one $\varepsilon$ for the whole of training. We use Google's `dp_accounting`.
#
# We describe our training to it in three parts. A step adds normal (Gaussian) noise. It reads a
# sample that each patient enters independently, which is called a Poisson sample. And it is
# repeated `STEPS` times.

# %%
import dp_accounting as dp


def epsilon(*events, delta=1e-5):
    accountant = dp.pld.PLDAccountant(value_discretization_interval=1e-3)
    return accountant.compose(dp.ComposedDpEvent(list(events))).get_epsilon(delta)


one_step = dp.GaussianDpEvent(float(event.noise_multiplier))
training = dp.SelfComposedDpEvent(dp.PoissonSampledDpEvent(RATE, one_step), STEPS)
print(f"One step on all the patients: ε = {epsilon(one_step):.2f}")
print(f"{STEPS:,} sampled steps: ε = {epsilon(training):.2f}")

# %% [markdown]
# A thousand steps on small samples give a smaller $\varepsilon$ than a single step on all the
# patients. Sampling is what makes long training affordable. The clip norm does not affect
# $\varepsilon$, because the noise grows in proportion to it. The library's accountant gives the
# same answer.

# %%
from ehrstudy.privacy import Charge, accounting

theirs, _ = accounting.epsilon([Charge("DP-SGD", NOISE, RATE, STEPS)], 1e-5)
assert np.isclose(epsilon(training), theirs, rtol=0.01)

# %% [markdown]
# ## The trap: clipping silences a rare outcome
#
# We train four models, with and without clipping and with and without noise, and score them on new
# patients in two ways. The {term}`AUROC` is the chance that a patient who dies is given a higher
# risk than one who lives. {term}`Expected over observed <expected over observed>` is the number of
# deaths that the model predicts, divided by the real number. It should be 1.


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
    auroc, ratio = roc_auc_score(new_died, risk), risk.sum() / new_died.sum()
    print(f"{name}: AUROC {auroc:.3f}, expected over observed {ratio:.2f}")
    return ratio


ratios = {name: score(name, fit) for name, fit in fits.items()}
assert ratios["Clipping alone"] < ratios["Noise alone"] / 2

# %% [markdown]
# All four models rank the patients about equally well, and here the noise alone does almost no
# harm. But with clipping, the model predicts fewer than half of the deaths. To see why, we look at
# the lengths of the gradients in the model without privacy.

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
show_figure(figure, "The lengths of the patients' gradients, by outcome. Data: simulated.", alt)

# %% [markdown]
# The figure has one histogram for the patients who lived, and one for those who died. Gradients to
# the right of the dashed line are clipped. That includes almost everyone who died, and almost
# nobody who lived.
#
# At the best weights, a few long gradients that push the risks up balance many short ones that push
# them down. Clipping shortens only the long ones. So the risks fall until the two sides balance
# again.
#
# ## A repair, and its price
#
# The ranking is right and the risks are too low, so we only need to raise the intercept. We try
# nine shifts of the intercept. For each, we compute the predicted minus the observed deaths, with
# noise added. We then interpolate to find the shift at which that difference is zero.

# %%
private, shifts = fits["Both: DP-SGD"], np.linspace(0, 4, 9)
errors = expit((x @ private)[:, None] + shifts) - died[:, None]  # predicted minus observed
bound, multiplier = np.sqrt(len(shifts)), 5.0  # no patient's row is longer than the bound
excess = clipped_sum(errors, bound) + rng.normal(0, multiplier * bound, len(shifts))

repaired = private + np.append(np.zeros(10), np.interp(0, np.sort(excess), shifts))
assert 0.8 < score("Repaired", repaired) < 1.25
print(f"In all, ε = {epsilon(training, dp.GaussianDpEvent(multiplier)):.2f}")

# %% [markdown]
# The model now predicts about the right number of deaths. The repair read the patients' data, so it
# raised the total $\varepsilon$ a little.
#
# Everything else that a fit learns from the patients raises $\varepsilon$ too: the predictors'
# means and scales, when to stop training, and even the number of patients `N`, which we treated as
# public. Our noise also came from a known seed, so anyone could subtract it. [The
# library](../../docs/methods/privacy.md) takes care of all these points.
#
# ## Try it
#
# - Raise `CLIP` to 4. The model predicts the deaths again, so the assertion that it does not will
#   fail. What happens to the amount of noise, and to the AUROC?
# - Make death as common as survival, by changing −3.4 to 0 in both simulations. Does clipping still
#   bias the risks?
# - Find the `NOISE` that gives ε = 1.
#
# [The next chapter](../privacy.ipynb) runs DP-SGD on real patients.
