format_version: 1
world: benchmark
align: 148.5
pull: 0.1555
momentum: 0.2693
push: 1976.0
clear_m: 0.11
foresight_s: 0.01796
spread: 15.24
spacing_m: 0.3049
training:
  steps: 16
  rounds: 8
  seed: 0
  method: CMA-ES
  started_from: null
