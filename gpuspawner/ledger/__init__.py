"""The record of every lease, in SQLite or PostgreSQL."""
