# The published results that CI refits on the open data, from an empty cache.
#
# Each entry executes one chapter. Its `parameters` leave out the work that the named rows do not
# need, and must not change those rows. Each of its `rows` names some columns of results.csv, and
# selects every published row of the chapter that has those values.

- chapter: privacy
  parameters: {privacy_datasets: [physionet2012], tasks: [mortality], networks: []}
  rows:
    - {dataset: physionet2012, task: mortality, model: lr, group: all}

- chapter: private_models
  parameters: {mortality_datasets: [nhanes], epsilons: [1.0]}
  rows:
    - {dataset: nhanes, model: lr, setting: eps1, group: all}

- chapter: private_survival
  parameters: {survival_datasets: [nafld], survival_epsilons: [3.0]}
  rows:
    - {dataset: nafld, setting: default, group: all, metric: concordance}
    - {dataset: nafld, setting: eps3, group: all, metric: concordance}
    - {dataset: nafld, model: framingham, group: same patients, metric: concordance}
