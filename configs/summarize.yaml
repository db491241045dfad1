# Plain fine-tuning that maps findings to an impression.
model: google-t5/t5-base
train: {epochs: 3, batch_size: 32, learning_rate: 5.0e-4}
decode: {beams: 4}
stages:
  summarize: {tasks: [summarize]}
