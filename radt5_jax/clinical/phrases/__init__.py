"""The lexicon. Each value is a comma-separated list of phrases, in which "opacit(y|ies)" expands to both spellings."""
