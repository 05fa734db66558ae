# The paper's 80 x 80 matrices of US stocks. Its generator is 128 channels wide and its corpus
# holds 6,000 matrices per regime: set those, more steps and device: cuda if you have a GPU.
data: us399
size: 80
window: 252
per_regime: 1000
n_scored: 150
width: 16
steps: 1200
n_models: 3
spdnet_steps: 300
market_steps: 700
