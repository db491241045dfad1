# Flan-T5, which has trained on NLI, for question entailment from half of MQP's pairs.
model: google/flan-t5-base
tasks:
  rqe:
    prompt: "Premise: {premise} Hypothesis: {hypothesis} Would an answer to the hypothesis also answer the premise?"
    target: label
    labels: [not_entailment, entailment]
train: {epochs: 0.5, batch_size: 16, learning_rate: 3.0e-4, warmup_fraction: 0.1, keep: last, eval_every: 1000, max_buckets: 1}
stages:
  mqp: {tasks: [rqe], corpora: [train.paraphrase]}
