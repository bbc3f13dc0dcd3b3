format_version: 1
world: thesis
align: 0.05263
pull: -0.09091
brake: 7.045
push: 44.25
clear_m: 2.493
foresight_s: 2.013
training:
  steps: 16
  rounds: 8
  seed: 0
  method: CMA-ES
  started_from: null
