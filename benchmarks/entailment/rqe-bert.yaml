# MiniLM classifiers for question entailment: on MQP's pairs, and then on those with RQE's own and its hard negatives.
grid:
  model: [sentence-transformers/all-MiniLM-L6-v2, cross-encoder/ms-marco-MiniLM-L6-v2]
train: {batch_size: 16, learning_rate: 1.0e-4, warmup_fraction: 0.1, keep: last, eval_every: 1000, max_buckets: 2}
truncate: {source: 256}
stages:
  mqp: {tasks: [rqe], corpora: [train.paraphrase]}
  mixed: {init: mqp, tasks: [rqe], corpora: [train, train.hard, train.paraphrase], mixture: {cap: 3000}}
