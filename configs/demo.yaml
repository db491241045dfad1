# The thesis's three phases at a small scale, on synthetic reports.
model: google-t5/t5-small
train: {batch_size: 16, learning_rate: 1.0e-3, log_every: 10}
decode: {beams: 2, max_length: 32}
stages:
  base: {}
  phase1: {tasks: [nli, sts, paraphrase, chex], train: {epochs: 1}}
  phase2: {init: phase1, tasks: [summarize], train: {epochs: 2}}
  nli: {init: phase2, tasks: [nli], train: {epochs: 2}}
