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
# How would a prediction change if one patient had not been in the training data? The change in that
# prediction's error is her {term}`influence`. We could refit the model without her, but that would
# take one fit for every patient. An *influence function* {cite:p}`cook1980,koh2017` estimates all
# the answers from the one fit that we have. We write it in NumPy, test it against refits, and find
# where it fails.
#
# **Prerequisites.** You should know NumPy, logistic regression, derivatives and matrix
# multiplication. The last section builds on [the lesson on a private step](private_step.ipynb).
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
# Patient $i$'s *loss* $\ell_i$ is minus the log of the probability that the model gave to her real
# outcome. Its unit is the {term}`nat`. Logistic regression chooses the coefficients $\theta$ that
# minimise the mean loss of the $n$ patients, plus a *ridge* penalty of strength $\lambda$ on large
# coefficients:
#
# $$
# L(\theta) = \frac1n \sum_i w_i\, \ell_i(\theta) + \frac\lambda2 \lVert\theta\rVert^2
# $$
#
# Every patient has the weight $w_i = 1$. To remove her, we set it to zero.
#
# We need two kinds of derivative. A patient's {term}`gradient` $g_i$ says how her loss changes with
# each coefficient. The {term}`Hessian` $H$ is the matrix of the second derivatives of $L$. It says
# how sharply $L$ curves, and so how hard it is to move the minimum.


# %%
def gradients(theta, x, y):
    return (expit(x @ theta) - y)[:, None] * x


def hessian(theta, w):
    risk = expit(x @ theta)
    return (x.T * (w * risk * (1 - risk))) @ x / N + RIDGE * np.eye(x.shape[1])


# %% [markdown]
# Newton's method finds the minimum in a few steps. Each step subtracts from $\theta$ the gradient
# of $L$, multiplied by $H^{-1}$.


# %%
def fit(w):
    theta = np.zeros(x.shape[1])
    for _ in range(12):
        gradient = w @ gradients(theta, x, y) / N + RIDGE * theta
        theta -= np.linalg.solve(hessian(theta, w), gradient)
    return theta


everyone = np.ones(N)
theta = fit(everyone)

# %% [markdown]
# ## The formula
#
# At the minimum, the gradient of $L$ is zero. If we remove patient $i$, that gradient becomes
# $-g_i / n$. One Newton step then moves $\theta$ by $H^{-1} g_i / n$. A test patient $t$ has her
# own gradient $g_t$, so this move changes her loss by about
#
# $$
# h_{ti} = \frac1n\, g_t^\top H^{-1} g_i .
# $$
#
# This is our estimate of patient $i$'s influence. We call it her *helpfulness*, because it is
# positive if the prediction for the test patient would be worse without her.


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
# Now we do it the slow way: we remove some patients, fit again, and see how each test patient's
# loss changes. To compare the two methods, we regress these true changes on the formula's
# estimates, with no intercept. The *slope* is 1 if the estimates are the right size, and above 1 if
# the true changes are larger.


# %%
def losses(theta):
    return np.logaddexp(0, np.where(test_y, -1, 1) * (test_x @ theta))


def refit(removed):
    return losses(fit(1.0 - np.isin(np.arange(N), removed))) - losses(theta)


def slope(formula, truth):
    return np.vdot(formula, truth) / np.vdot(formula, formula)


# %% [markdown]
# Most patients hardly matter. So we take the 30 training patients whose helpfulness is furthest
# from zero, and remove them one at a time.

# %%
strongest = np.argsort(-np.linalg.norm(h, axis=0))[:30]
alone = h[:, strongest], np.column_stack([refit(patient) for patient in strongest])
print(f"Correlation {np.corrcoef(*map(np.ravel, alone))[0, 1]:.4f}, slope {slope(*alone):.2f}")
print(f"{y[strongest].mean():.0%} of them died, against {y.mean():.0%} of all.")
assert 0.9 < slope(*alone) < 1.1

# %% [markdown]
# The correlation and the slope are both close to 1, so for one patient the formula is nearly exact.
#
# The patients who matter most are those whose outcome surprised the model. Where death is rare,
# they are mostly the patients who died. They also have the longest gradients. Private training by
# {term}`DP-SGD` shrinks long gradients, which is called {term}`clipping`, so it affects these
# patients most.
#
# ## Groups
#
# By the formula, a group's helpfulness is the sum over the patients in it. To test that, we remove
# half of those who died, all at once.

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
caption = "Changes in the test losses, by the formula and by refitting. Data: simulated."
show_figure(figure, caption, alt)

# %% [markdown]
# Each point is the change in one test patient's loss, by the formula (across) and by refitting
# (up). On the black line the two agree. When one patient is removed (left), the points lie on the
# line.
#
# When the group is removed (right), the points follow a steeper line. The formula has the right
# direction, but it understates the size {cite:p}`koh2019`. It assumes that $H$ does not change,
# whereas removing a large group makes $L$ flatter, and its minimum easier to move.
#
# ## The trap: a model that is not at its optimum
#
# The formula assumes that the gradient of $L$ is zero. A model trained by DP-SGD breaks that
# assumption, because clipping makes [its risks too
# low](private_step.ipynb#the-trap-clipping-silences-a-rare-outcome). We imitate such a model by
# lowering the intercept.
#
# Then we divide the training patients *at random* into a majority of 80% and a minority of 20%, so
# that the groups differ only in size. A group helps some test patients and harms others. So we
# measure the size of its influence by the standard deviation of its helpfulness over the test
# patients.

# %%
lowered = theta - 2 * np.eye(len(theta))[-1]
majorities = rng.random((N, 200)) < 0.8  # 200 draws of a majority; the rest are the minority
ratios = {}
for name, point in {"At the optimum": theta, "With low risks": lowered}.items():
    each = helpfulness(point)
    ratios[name] = np.median((each @ majorities).std(axis=0) / (each @ ~majorities).std(axis=0))
    print(f"{name}, the majority has {ratios[name]:.1f} times the minority's influence.")
assert ratios["With low risks"] > 2 * ratios["At the optimum"]

# %% [markdown]
# At the optimum, all the patients' gradients add up to nearly zero. So the two groups pull about
# equally hard in opposite directions, whatever their sizes. Away from the optimum the gradients no
# longer cancel, and each group's part of their sum is in proportion to its size. The majority then
# seems to have gained influence, although its patients are just like the others.
#
# ## Try it
#
# - Reduce `N` to 100. How well does the formula do when one patient is a larger part of the data?
# - Raise `RIDGE` to 0.1. Do the two groups still have equal influence at the optimum?
#
# [The next chapter](../influence.ipynb) asks whether privacy gives a real majority more influence,
# and uses random groups as a control.
