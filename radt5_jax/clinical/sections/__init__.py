"""Parses a free-text report into its findings, impression and background."""

from radt5_jax.clinical.sections.parser import ReportSections, is_whole_report, parse_section_cell, parse_sections

__all__ = ["ReportSections", "is_whole_report", "parse_section_cell", "parse_sections"]
