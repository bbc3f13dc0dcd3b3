format_version: 1
world: quadrotor
align: 0.0
momentum: -1.5
push: 0.0
clear_m: 1.41
foresight_s: 0.716
follow_1: 0.844
follow_2: -1.531
follow_3: 2.923
trust_m_s: 1.053
training:
  steps: 32
  rounds: 8
  seed: 0
  method: CMA-ES
  started_from: null
