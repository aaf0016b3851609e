# The quick study: every chapter on the installed data (NAFLD and the simulator), with small
# settings. It shows that the code runs; the published study holds the findings.

side_by_side: 8
seeds: 1
resamples: 100

simulated_patients: 2000
simulated_stays: 1200
described_datasets: [nafld, simulated]

influence_datasets: [nafld]
influence_group: sex
influence_shuffles: 100
influence_refits: 30
planted_stays: 2000
planted_effect: 2.0

privacy_datasets: [simulated]
mortality_datasets: [nafld]
periods: 0
effort: 0.2
epsilons: [0.5, 4]
prevalences: [0.05, 0.4]
canaries: 600

survival_datasets: [nafld]
folds: 2
latents: 50
latent_grid: [50]
survival_steps: 100
paper_steps: 20
side_steps: 20
hidden_shares: [0.6]
code_shares: [0.5]
known_shares: [0.3]
imputations: 2
survival_epsilons: [1.0]
