# A one-pass example has 14 labels and a prompt has only one, so `prompts` is initialized from `one_pass`.
model: google-t5/t5-small
train: {batch_size: 12, learning_rate: 1.0e-3, dropout: 0.0, max_buckets: 1, log_every: 50, eval_every: 400}
stages:
  one_pass: {tasks: [chex_all], evaluate: [], train: {epochs: 6}}
  prompts: {init: one_pass, tasks: [chex], evaluate: [], train: {epochs: 1, batch_size: 16, learning_rate: 7.0e-4}}
