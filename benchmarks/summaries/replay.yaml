# Phase 2 without replay, and with two ratios of it.
model: google-t5/t5-small
train: {epochs: 2, batch_size: 16, learning_rate: 1.0e-3, keep: last, eval_every: 1000}
stages:
  phase1:
    tasks: [nli, sts, paraphrase]
    evaluate: []
    mixture: {cap: 1600}
    train: {epochs: 1, batch_size: 32, learning_rate: 5.0e-4}
  plain: {init: phase1, tasks: [summarize]}
  light: {init: phase1, tasks: [summarize], replay: [nli, sts, paraphrase], mixture: {replay_ratio: 0.3}}
  even: {init: phase1, tasks: [summarize], replay: [nli, sts, paraphrase], mixture: {replay_ratio: 1}}
