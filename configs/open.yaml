# The thesis's scheme and its controls, on corpora that anyone can download. See docs/results.md.
model: google-t5/t5-small
train: {epochs: 1, batch_size: 32, learning_rate: 5.0e-4, keep: last, eval_every: 1000}
mixture: {cap: 2500}  # Otherwise STS-B, which is in T5's pretraining mixture, would be over half of phase 1.
stages:
  base: {}
  phase1: &phase1
    tasks: [nli, sts, paraphrase]
    corpora: [train, nli/train.derived-corrected, paraphrase/train.derived]
    evaluate: []
  phase2: &phase2 {init: phase1, tasks: [summarize], train: {batch_size: 16, learning_rate: 1.0e-3}}
  nli: &nli {init: phase2, tasks: [nli], corpora: [train, train.derived-corrected], evaluate: []}
  sts: &sts {init: phase2, tasks: [sts], evaluate: []}
  paraphrase: &paraphrase {init: phase2, tasks: [paraphrase], corpora: [train, train.derived], evaluate: []}

  # Controls: each task alone, and phase 1 without derived records.
  alone-nli: {<<: *nli, init: null}
  alone-sts: {<<: *sts, init: null}
  alone-paraphrase: {<<: *paraphrase, init: null}
  alone-summarize: {<<: *phase2, init: null, evaluate: []}
  underived-phase1: {<<: *phase1, corpora: [train]}
