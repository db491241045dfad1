# The settings that improved the scores on Open-i's dev split. docs/results.md has the ablations.
model: google-t5/t5-base
context: {examples: 2}
train: {epochs: 3, batch_size: 16, learning_rate: 7.0e-4}
decode: {sample: true, candidates: 16, example_weight: 0.25, label_weight: 0.5, fact_weight: 0.3, quality: true}
stages:
  summarize: {tasks: [summarize]}
