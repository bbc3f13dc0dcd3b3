format_version: 1
world: quadrotor
align: 0.7199
momentum: -1.305
push: 0.0
clear_m: 2.463
foresight_s: 0.4727
training:
  steps: 16
  rounds: 8
  seed: 0
  method: CMA-ES
  started_from: null
