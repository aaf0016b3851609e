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
# # Compute a patient's influence
#
# How would a prediction change if one patient had not been in the training set? Refitting without
# her gives the answer, at the price of a fit for every patient. An *influence function*
# {cite:p}`cook1980,koh2017` estimates all the answers from the one fit that we have. We write it in
# NumPy, test it against refits, and find where it fails.
#
# ## A model at its optimum
#
# We simulate 1,000 patients to train on and 500 to test on.

# %%
import numpy as np
from scipy.special import expit

rng = np.random.default_rng(0)
N, RIDGE = 1000, 0.001
design = np.column_stack([rng.normal(size=(N + 500, 9)), np.ones(N + 500)])
died = rng.random(N + 500) < expit(design[:, :3].sum(axis=1) - 2.5)
x, y, test_x, test_y = design[:N], died[:N], design[N:], died[N:]

# %% [markdown]
# Logistic regression minimises the mean loss $\ell_i$ plus a ridge. To remove a patient, set her
# $w_i$ to zero.
#
# $$
# L(\theta) = \frac1n \sum_i w_i\, \ell_i(\theta) + \frac\lambda2 \lVert\theta\rVert^2
# $$
#
# We need each patient's gradient $g_i$, and the Hessian $H$ of the whole.


# %%
def gradients(theta, x, y):
    return (expit(x @ theta) - y)[:, None] * x


def hessian(theta, w):
    risk = expit(x @ theta)
    return (x.T * (w * risk * (1 - risk))) @ x / N + RIDGE * np.eye(x.shape[1])


# %% [markdown]
# Newton's method finds the minimum in a few steps.


# %%
def fit(w):
    theta = np.zeros(x.shape[1])
    for _ in range(12):
        slope = w @ gradients(theta, x, y) / N + RIDGE * theta
        theta -= np.linalg.solve(hessian(theta, w), slope)
    return theta


everyone = np.ones(N)
theta = fit(everyone)

# %% [markdown]
# ## The formula
#
# At the minimum the slope of $L$ is zero. Remove patient $i$, and it becomes $-g_i / n$. One Newton
# step then moves $\theta$ by $H^{-1} g_i / n$, and so changes the loss of a test patient $t$ by
#
# $$
# h_{ti} = \frac1n\, g_t^\top H^{-1} g_i .
# $$
#
# We call this *helpfulness*: it is positive if the test patient would be worse off without her.


# %%
def helpfulness(theta):
    """A row for each test patient, and a column for each training patient."""
    moves = np.linalg.solve(hessian(theta, everyone), gradients(theta, x, y).T) / N
    return gradients(theta, test_x, test_y) @ moves


h = helpfulness(theta)

# %% [markdown]
# The library gives the same numbers.

# %%
from ehrstudy.influence import Influence, Objective, Patients

objective = Objective(Patients(x, y), RIDGE)
theirs = Influence(objective, objective.minimise(), Patients(test_x, test_y))
np.testing.assert_allclose(h, theirs.of_patients(range(N)), atol=1e-10)

# %% [markdown]
# ## Against a refit
#
# Now do it the slow way: remove some patients, fit again, and see how each test loss changes.


# %%
def losses(theta):
    return np.logaddexp(0, np.where(test_y, -1, 1) * (test_x @ theta))


def refit(removed):
    return losses(fit(1.0 - np.isin(np.arange(N), removed))) - losses(theta)


def slope(formula, truth):
    return np.vdot(formula, truth) / np.vdot(formula, formula)


# %% [markdown]
# Most patients hardly matter, so take the 30 who matter most, one at a time.

# %%
strongest = np.argsort(-np.linalg.norm(h, axis=0))[:30]
alone = h[:, strongest], np.column_stack([refit(patient) for patient in strongest])
print(f"Correlation {np.corrcoef(*map(np.ravel, alone))[0, 1]:.4f}, slope {slope(*alone):.2f}")
print(f"{y[strongest].mean():.0%} of them died, against {y.mean():.0%} of all.")
assert 0.9 < slope(*alone) < 1.1

# %% [markdown]
# For one patient the formula is nearly exact. Those who matter most are those who surprised the
# model, and where death is rare they are mostly those who died. They are the same patients whom
# [DP-SGD clips](private_step.ipynb).
#
# ## Groups
#
# The formula is linear, so a group's helpfulness is the sum of its members'. Remove half of those
# who died, all at once.

# %%
group = np.flatnonzero(y)[::2]
together = h[:, group].sum(axis=1), refit(group)
print(f"Slope {slope(*together):.2f}")
assert slope(*together) > slope(*alone)

# %% tags=["hide-input"]
from ehrstudy import plots
from ehrstudy.study.display import show_figure

figure, panels = plots.panels(2, height=3)
for axes, title, points in zip(panels, ["One patient", "A group"], [alone, together], strict=True):
    axes.scatter(*points, s=5)
    axes.axline((0, 0), slope=1, color=plots.BLACK, linewidth=0.8)
    axes.set(title=title, xlabel="Change in a test loss, by the formula", ylabel="By refitting")
alt = "Single patients lie on the diagonal. For a group, refitting shows more than the formula."
show_figure(figure, "The formula against refits. Data: simulated.", alt)

# %% [markdown]
# The sum has the direction right, and understates the size {cite:p}`koh2019`. It holds $H$ fixed,
# but the group supplied much of that curvature.
#
# ## The trap: a model that is not at its optimum
#
# The formula began from a slope of zero, and DP-SGD does not end at one. Mimic its
# [sunken risks](private_step.ipynb#the-trap-clipping-silences-a-rare-outcome) by lowering the
# intercept. Then draw two groups *at random*, so that they differ only in size, and compare the
# spread of their helpfulness over the test patients.

# %%
sunken = theta - 2 * np.eye(len(theta))[-1]
majorities = rng.random((N, 200)) < 0.8  # 200 draws of a majority; the rest are the minority
ratios = {}
for name, point in {"At the optimum": theta, "With sunken risks": sunken}.items():
    each = helpfulness(point)
    ratios[name] = np.median((each @ majorities).std(axis=0) / (each @ ~majorities).std(axis=0))
    print(f"{name}, the majority has {ratios[name]:.1f} times the minority's influence.")
assert ratios["With sunken risks"] > 2 * ratios["At the optimum"]

# %% [markdown]
# At the optimum all the gradients nearly cancel, so the two groups mirror each other. Away from it
# a slope is left over, and each group gets a share in proportion to its size. The majority seems to
# gain influence, although its members are like everyone else.
#
# ## Try it
#
# - Cut `N` to 100. How well does the formula do when one patient is a large part of the data?
# - Raise `RIDGE` to 0.1. Do two groups still mirror each other at the optimum?
#
# [The next chapter](../influence.ipynb) asks whether privacy gives a real majority more influence,
# with random groups as the control.
