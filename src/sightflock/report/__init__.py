"""Rendering of finished results as tables and HTML reports."""
