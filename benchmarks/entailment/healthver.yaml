# UU_TAILS's grid, scaled down for a laptop: 4 MiniLM classifiers for HealthVer. See docs/results.md.
grid:
  model: [sentence-transformers/all-MiniLM-L6-v2, cross-encoder/ms-marco-MiniLM-L6-v2]
  train.learning_rate: [1.0e-4, 2.0e-4]
  truncate.source: [128]
train: {epochs: 2, batch_size: 16, warmup_fraction: 0.1, keep: last, eval_every: 1000, max_buckets: 1}
stages:
  nli: {tasks: [nli]}
