"""Curves and SVG charts, drawn from the plain data of a summary. Notebooks, the report and plots share them."""
