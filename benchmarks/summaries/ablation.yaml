# One more epoch for a plain three-epoch t5-small, set by `model=`. Each ablation adds command-line overrides.
model: runs/start
train: {epochs: 1, batch_size: 16, learning_rate: 1.0e-3, keep: last, eval_every: 1000}
decode: {quality: true}
stages:
  summarize: {tasks: [summarize]}
