# Every run of the thesis's tables 5.2 to 5.7 (Infante, 2021), and the controls that it left out. See docs/papers.md.
model: google-t5/t5-base
seed: 0  # Guessed.
train:
  optimizer: adamw  # Guessed.
  learning_rate: 5.0e-5  # Guessed.
  decay: linear  # Guessed.
  batch_size: 8  # Guessed.
  clip_norm: 1.0  # Guessed.
  dropout: 0.1  # Guessed.
  weight_decay: 0.01
  warmup_steps: 500
  keep: last
  log_every: 100
mixture: {temperature: 1}  # Guessed: tasks in proportion to their size.
truncate: {source: 512, target: 200}  # The source's limit is guessed for the short tasks.
decode:
  beams: 4  # Guessed.
  length_penalty: 1.0  # Guessed.
  max_length: 200
  labels: generate
stages:
  Base: {evaluate: &main [nli, sts, paraphrase, summarize]}
  X1: {tasks: [chex], corpora: [train.derived], evaluate: [], train: {epochs: 1.5}}

  # Phase 1. That F1 and F2, and S1 to S3, are separate runs and not snapshots of one is guessed.
  F1: &phase1
    tasks: [nli, sts, paraphrase]
    corpora: [train, train.backtranslated, train.derived, train.backtranslated.derived]
    evaluate: *main
    train: {epochs: 2.5}
  F2: {<<: *phase1, train: {epochs: 5}}

  # Phase 2.
  S1: &phase2
    init: F2
    tasks: [summarize]
    corpora: [train, train.backtranslated]
    evaluate: *main
    train: {epochs: 2.5}
  S2: {<<: *phase2, train: {epochs: 5}}
  S3: {<<: *phase2, train: {epochs: 1}}

  # Phase 3. The parent, S3, is guessed.
  FF1-nli: &nli
    init: S3
    tasks: [nli]
    corpora: [train, train.backtranslated, train.derived, train.backtranslated.derived]
    evaluate: []
    train: {epochs: 1}
  FF2-nli: {<<: *nli, train: {epochs: 2}}
  FF1-sts: &sts {init: S3, tasks: [sts], corpora: [train, train.backtranslated], evaluate: [], train: {epochs: 1}}
  FF2-sts: {<<: *sts, train: {epochs: 2}}
  FF1-paraphrase: &paraphrase {init: S3, tasks: [paraphrase], corpora: [train, train.derived], evaluate: [], train: {epochs: 1}}
  FF2-paraphrase: {<<: *paraphrase, train: {epochs: 2}}

  # Controls: each task alone, on the same data for as many epochs as in F2 or S3.
  alone-nli: {<<: *nli, init: null, train: {epochs: 5}}
  alone-sts: {<<: *sts, init: null, train: {epochs: 5}}
  alone-paraphrase: {<<: *paraphrase, init: null, train: {epochs: 5}}
  alone-summarize: {<<: *phase2, init: null, evaluate: [], train: {epochs: 1}}

  # Controls: F2 and S3 without back-translated or derived records.
  unaugmented-F2: {<<: *phase1, corpora: [train], evaluate: [], train: {epochs: 5}}
  unaugmented-S3: {<<: *phase2, init: unaugmented-F2, corpora: [train], evaluate: [], train: {epochs: 1}}
