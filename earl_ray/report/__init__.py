"""From results to tables, figures and one page. Imports neither Ray nor torch."""
