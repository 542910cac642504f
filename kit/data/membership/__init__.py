"""Datasets for membership inference: members and non-members in buckets of like length."""
