"""Plans steps from sequence lengths, and packs examples into arrays."""
