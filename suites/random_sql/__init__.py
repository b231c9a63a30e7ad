"""Random queries, and their comparison between Reprise and PostgreSQL."""
