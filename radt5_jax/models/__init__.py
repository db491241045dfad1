"""The networks, and their readers and writers for Hugging Face model directories."""
