"""Beam search, sampling and label scoring, from token ids to token ids or log-likelihoods."""
