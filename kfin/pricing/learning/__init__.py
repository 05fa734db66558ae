"""Active learning of pricers: choose a batch of scenarios, price it, refit, and repeat.

- A book is learned by `loop`, after `start` and any `warm_start`. Its prices are in `state`, its
  fits in each `group`, and its stopping rule in `goal`. The batches come from `whole_scenarios` or
  `by_trade`, with the help of `acquisition`, `jumps`, `failures` and `trade_factors`.
- A single pricer is learned by `one_pricer`, from a `design`. Its `outputs` are fitted, and then
  checked by `validation` and `spikes`.
- Both use `noise`, `screening` for active inputs, the posterior variance in `error_model`, the
  scenarios' `shape`, and the validated `region`.
"""
