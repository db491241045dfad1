"""Derives training records for other tasks from reports and questions."""
