"""Renders JSON scores for the terminal, HTML, Markdown, LaTeX and CSV."""
