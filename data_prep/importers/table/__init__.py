"""`radt5-prep import table`: a user's own table, with its columns recognized and its patients split."""
