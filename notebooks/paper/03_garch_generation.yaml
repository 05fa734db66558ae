data: tech3
horizon: 252
backtest_on: {tech3: us399}
refit: 320  # twelve estimates of 399 assets
n_jobs: 2
