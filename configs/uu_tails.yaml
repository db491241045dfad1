# Table 1 of Tawfik and Spruit (2019): 24 BERT classifiers for NLI, to be combined by `radt5 ensemble`.
grid:
  model: [allenai/scibert_scivocab_uncased, emilyalsentzer/Bio_ClinicalBERT]
  train.learning_rate: [2.0e-5, 3.0e-5, 5.0e-5]
  truncate.source: [64, 128]
  train.batch_size: [8, 16]
train:
  epochs: 3
  warmup_fraction: 0.1  # BERT's default, since the paper does not specify it.
  keep: last  # The ensemble is fitted on dev, so no checkpoint is selected on it.
  eval_every: 1000000
stages:
  nli: {tasks: [nli]}
