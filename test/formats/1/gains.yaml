format_version: 1
world: quadrotor
align: 0.0
momentum: -1.5
push: 0.0
clear_m: 2.412
foresight_s: 1.272
follow_1: 1.351
follow_2: -2.933
follow_3: 3.806
trust_m_s: 0.1917
doubt_s: 2.0
training:
  steps: 32
  rounds: 8
  seed: 0
  method: CMA-ES
  started_from: null
